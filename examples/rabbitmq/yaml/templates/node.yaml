apiVersion: apps/v1
kind: Deployment
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: rabbitmq, shard: "{{ shard }}"}
  template:
    metadata:
      labels: {app: rabbitmq, shard: "{{ shard }}"}
    spec:
      hostname: {{ name }}
      containers:
        - name: rabbitmq
          image: {{ image }}
          env:
            - name: RABBITMQ_ERLANG_COOKIE
              valueFrom:
                secretKeyRef: {name: rabbitmq-cookie, key: cookie}
            {%- for entry in env %}
            - {{ entry }}
            {%- endfor %}
          volumeMounts:
            - {name: config, mountPath: /etc/rabbitmq}
            - {name: {{ data_volume.name }}, mountPath: /var/lib/rabbitmq}
      volumes:
        - {name: config, configMap: {name: rabbitmq}}
        - {{ data_volume }}
