spec: {replicas: 1}
