apiVersion: v1
kind: Service
spec:
  clusterIP: None
  selector: {app: rabbitmq, shard: "{{ shard }}"}
