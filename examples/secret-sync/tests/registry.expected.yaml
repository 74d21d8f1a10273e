objects:
- apiVersion: v1
  data:
    token: bm90LWEtcmVhbC10b2tlbg==
  kind: Secret
  metadata:
    name: registry
    namespace: green
  type: Opaque
- apiVersion: v1
  data:
    token: bm90LWEtcmVhbC10b2tlbg==
  kind: Secret
  metadata:
    name: registry
    namespace: red
  type: Opaque
