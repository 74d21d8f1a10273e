spec:
  shards: {rmq: 1, etcd: 1}
