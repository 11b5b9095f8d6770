"""Keeps a few jobs in the queue until the file `enough` exists, and lists them in `submitted`."""

import itertools
from collections import deque
from pathlib import Path

import jobtrail

JOB = ["sh", "-c", 'echo "$JOBTRAIL_JOB_ID $SALT" >> ran; sleep 0.3']

with jobtrail.connect_sync(timeout=120) as pool, Path("submitted").open("w") as submitted:
    queued = deque()
    for salt in itertools.takewhile(lambda _: not Path("enough").exists(), itertools.count()):
        queued.append(pool.submit(JOB, env={"SALT": str(salt)}, output="/dev/null"))
        print(f"{queued[-1].id}.0 {salt}", file=submitted)
        if len(queued) == 6:
            assert pool.wait(queued.popleft()).ok
