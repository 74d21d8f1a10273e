apiVersion: platform.example.com/v1
kind: Cache
metadata:
  name: pages
spec:
  megabytes: 256
---
apiVersion: platform.example.com/v1
kind: Cache
metadata:
  name: sessions
spec:
  megabytes: 64
