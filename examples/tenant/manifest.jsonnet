function(name, spec)
  // The prefix stops a tenant from asking for a namespace like kube-system.
  local namespace = 'tenant-' + name;
  [
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } },
    {
      apiVersion: 'v1',
      kind: 'ResourceQuota',
      metadata: { name: 'tenant', namespace: namespace },
      spec: { hard: { pods: 50 } + std.get(spec, 'quota', {}) },
    },
    {
      apiVersion: 'rbac.authorization.k8s.io/v1',
      kind: 'RoleBinding',
      metadata: { name: 'tenant', namespace: namespace },
      roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'edit' },
      subjects: [{ apiGroup: 'rbac.authorization.k8s.io', kind: 'Group', name: spec.group }],
    },
    {
      apiVersion: 'v1',
      kind: 'Secret',
      metadata: { name: 'tenant', namespace: namespace, annotations: { 'kubectl-jsonnet/generate': 'password' } },
      stringData: { username: name },
    },
  ]
