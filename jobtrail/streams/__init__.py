"""The streams between a *caller* (`jobtrail run`, `exec`, `srun`) and an *agent*, which runs tasks inside a job.

    caller ── bus or socket ──▶ worker ── socket ──▶ agent ──▶ tasks

Workers and the bus only pass packets on, and may lose any. The two ends keep the offsets, so a session outlives the
restart of everything between them. An agent is a fork of a shepherd, so this package uses the standard library alone.
"""
