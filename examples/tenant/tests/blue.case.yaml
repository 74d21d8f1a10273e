resource:
  apiVersion: example.com/v1
  kind: Tenant
  metadata:
    name: blue
  spec:
    group: team-blue
    quota:
      requests.cpu: "4"
      requests.memory: 8Gi
