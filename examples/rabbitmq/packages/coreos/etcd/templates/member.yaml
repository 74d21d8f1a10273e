apiVersion: apps/v1
kind: Deployment
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: etcd, shard: "{{ shard }}"}
  template:
    metadata:
      labels: {app: etcd, shard: "{{ shard }}"}
    spec:
      # The variables for Services named etcd-* would look like settings to etcd.
      enableServiceLinks: false
      containers:
        - name: etcd
          image: {{ image }}
          command:
            - etcd
            - --name={{ name }}
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --advertise-client-urls=http://{{ name }}:2379
            - --initial-advertise-peer-urls=http://{{ name }}:2380
            - --initial-cluster=
              {%- for peer in shards -%}
                etcd-{{ peer.name }}=http://etcd-{{ peer.name }}:2380{{ "," if not loop.last }}
              {%- endfor %}
