apiVersion: v1
kind: Service
spec:
  selector: {app: etcd}
  ports:
    - {name: client, port: 2379}
