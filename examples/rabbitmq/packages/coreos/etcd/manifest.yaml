package:
  name: coreos/etcd
  version: 1.0.0
  description: An etcd cluster with one member per shard, and no persistent storage

variables:
  image: quay.io/coreos/etcd:v3.5.21

shards: 1

resources:
  - {file: service.yaml, type: service, name: etcd}
  - {file: member-service.yaml, type: service, name: etcd, sharded: true}
  - {file: member.yaml, type: deployment, name: etcd, sharded: true}
