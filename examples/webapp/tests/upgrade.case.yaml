event: onchange
spec: {image: "nginx:1.28"}
previous: {image: "nginx:1.27"}
