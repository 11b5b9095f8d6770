"""The simulator, which runs a workload on the core under a virtual clock."""
