// For a kind without a spec, `spec` is its content: here `type` and `data`.
function(name, namespace, spec, related) [
  spec { apiVersion: 'v1', kind: 'Secret', metadata: { name: name, namespace: target.metadata.name } }
  for target in related.namespaces
  if target.metadata.name != namespace && !('deletionTimestamp' in target.metadata)
]
