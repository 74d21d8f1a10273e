apiVersion: v1
kind: Secret
metadata:
  name: registry
  labels:
    example.com/sync: "true"
type: Opaque
data:
  token: bm90LWEtcmVhbC10b2tlbg==
