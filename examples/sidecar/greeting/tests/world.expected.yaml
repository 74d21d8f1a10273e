objects:
- apiVersion: v1
  data:
    index.html: "<p>Hello, world.</p>"
  kind: ConfigMap
  metadata:
    name: greeting-page
