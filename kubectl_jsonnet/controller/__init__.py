"""The long-running operator: queue, reconcile, handlers, finalizers, status, reload, leadership."""
