apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache-operator
spec:
  selector:
    matchLabels: {app: cache-operator}
  template:
    metadata:
      labels: {app: cache-operator}
    spec:
      containers:
        # A web server stands in for a real operator and its webhook.
        - name: operator
          image: nginx
          ports: [{name: http, containerPort: 80}]
          readinessProbe:
            httpGet: {path: /, port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: cache-operator
spec:
  selector: {app: cache-operator}
  ports: [{name: http, port: 80, targetPort: http}]
