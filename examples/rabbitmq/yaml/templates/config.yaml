apiVersion: v1
kind: ConfigMap
data:
  enabled_plugins: "[rabbitmq_management,rabbitmq_peer_discovery_etcd]."
  rabbitmq.conf: |
    cluster_formation.peer_discovery_backend = etcd
    cluster_formation.etcd.endpoints.1 = etcd:2379
