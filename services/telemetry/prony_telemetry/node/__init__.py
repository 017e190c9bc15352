"""A host: its kernel log, its hardware and its GPUs, for the node agent and for `prony node`."""
