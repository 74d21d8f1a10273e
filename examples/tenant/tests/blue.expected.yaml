objects:
- apiVersion: v1
  kind: Namespace
  metadata:
    name: tenant-blue
- apiVersion: v1
  kind: ResourceQuota
  metadata:
    name: tenant
    namespace: tenant-blue
  spec:
    hard:
      pods: 50
      requests.cpu: "4"
      requests.memory: "8Gi"
- apiVersion: v1
  kind: Secret
  metadata:
    annotations:
      kubectl-jsonnet/generate: password
    name: tenant
    namespace: tenant-blue
  stringData:
    username: blue
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata:
    name: tenant
    namespace: tenant-blue
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: edit
  subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: team-blue
