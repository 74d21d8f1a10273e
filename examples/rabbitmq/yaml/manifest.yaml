package:
  name: rabbitmq/rabbitmq
  version: 1.0.0
  description: A RabbitMQ cluster whose nodes find each other through etcd

variables:
  image: rabbitmq:4.1-management
  # Nodes that share this cookie trust each other. Set your own with `-x cookie=...`.
  cookie: change-me
  env: []
  data_volume:
    emptyDir: {}
    name: data

shards:
  rmq:
    - name: bunny
    - name: hare
    - name: rabbit
      variables:
        env: [{name: RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS, value: "+S 2:2"}]
  etcd: 3

resources:
  - {file: cookie.yaml, type: secret, name: rabbitmq-cookie, protected: true}
  - {file: config.yaml, type: configmap, name: rabbitmq}
  - {file: service.yaml, type: service, name: rabbitmq}
  - {file: node-service.yaml, type: service, name: rabbitmq, sharded: rmq}
  - {file: node.yaml, type: deployment, name: rabbitmq, sharded: rmq}

deploy:
  - name: coreos/etcd
    shards: "{{$.shards.etcd}}"
  - name: $self
