"""The two workloads of `jobtrail simulate`: a trace, and the pool's own history."""
