"""Asks what a projector asks of a controller, and the other way round. For the release's client."""

import time

import jobtrail

with jobtrail.connect_sync(timeout=90) as pool:
    job = pool.submit(["true"], name="never-runs", cpus=1000)
    deadline = time.monotonic() + 30
    while "does not answer" in (reason := pool.queue(job)[0].reason):  # as it may for a moment, after a takeover
        assert time.monotonic() < deadline, reason
    assert reason
    assert pool.why(job).state == "pending"
    assert [node.name for node in pool.nodes()] == ["n1", "n2"]
    assert pool.priority().cpus
    assert (pool.config(), pool.reservations()) == ({}, [])
    pool.remove(job)
    assert pool.remove(list(pool.resubmit(job).submissions)).changed == 1
print("done")
