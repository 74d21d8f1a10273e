resource:
  apiVersion: v1
  kind: ConfigMap
  metadata:
    name: greeting
    labels:
      example.com/greeting: "yes"
  data:
    who: world
