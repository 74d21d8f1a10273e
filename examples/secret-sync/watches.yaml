# Run it with -n: whoever can label a Secret in that namespace can publish it.
- resource: secrets
  selector: example.com/sync=true
  directory: .
  crossNamespace: true
  onUnmatch: delete
  related:
    namespaces: {resource: namespaces, selector: example.com/secrets=wanted}
