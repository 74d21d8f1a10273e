resource:
  apiVersion: v1
  kind: Secret
  metadata:
    name: registry
    labels:
      example.com/sync: "true"
  type: Opaque
  data:
    token: bm90LWEtcmVhbC10b2tlbg==
related:
  namespaces:
    - {apiVersion: v1, kind: Namespace, metadata: {name: default}}
    - {apiVersion: v1, kind: Namespace, metadata: {name: red}}
    - {apiVersion: v1, kind: Namespace, metadata: {name: green}}
