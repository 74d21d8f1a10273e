"""Everything that runs kubectl: commands, watch streams, batched apply and the proxy."""
