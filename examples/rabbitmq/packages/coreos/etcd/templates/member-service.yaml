apiVersion: v1
kind: Service
spec:
  selector: {app: etcd, shard: "{{ shard }}"}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
