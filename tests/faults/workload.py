"""A user, as a process of their own: `workload.py commands|spool SEED BOOTED`, until standard input closes.

Each command is printed as a line of JSON before it is sent, and again with what the user was told. Its reason is a
token by which the checker finds it in the log. BOOTED is the real Unix time at which the monotonic clock was 0, as the
user's wall clock may be wrong.
"""

import asyncio
import itertools
import json
import os
import random
import select
import sys
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

import jobtrail

_JOB = Path(__file__).with_name("job.sh")
_VERBS = {"submit": 4, "repeat": 1, "hold": 3, "release": 4, "edit": 2, "requeue": 2, "remove": 1}
_TENTHS = (0, 0, 0, 0, 1, 1, 2, 3, 5, 5, 10, 10, 20, 30, 150)  # the last outlives a lease
_NODES = (*[None] * 21, 2, 3, "2-3")
_WIDE_TENTHS = (0, 10, 20, 30, 50)  # most leave their tasks the time to start
_LIMITS_S = (None, 120, 120, 3600)  # far above any job's run, and below many a step of a clock
_DEFERRALS_S = (*[None] * 12, 5, 2 * 3600, 86_400)  # the first comes due in the run
_PAUSE_S = {"commands": 0.2, "spool": 2.0}
_PATIENCE_S = 90


class User:
    def __init__(self, pool, seed, booted):
        self._pool, self._booted = pool, booted
        self._random = random.Random(seed)
        self._tokens = (f"{seed}/{number}" for number in itertools.count())
        self._recent = deque(maxlen=3)
        self._keyed = None
        self._unread = asyncio.Queue(1)

    async def work(self, role):
        reading = asyncio.create_task(self._read_back())
        while not select.select([sys.stdin], [], [], 0)[0]:
            await (self._submit(spool=True) if role == "spool" else self._command())
            await asyncio.sleep(self._random.uniform(0, _PAUSE_S[role]))
            if reading.done():
                reading.result()
        reading.cancel()

    async def _command(self):
        [verb] = self._random.choices(list(_VERBS), list(_VERBS.values()))
        if verb == "repeat" and self._keyed:
            await self._send("submit", *self._keyed)
        elif verb in ("submit", "repeat") or not self._recent:
            await self._submit()
        else:
            jobs = self._random.choice(self._recent) + self._random.choice(("", ".0"))
            await self._send(verb, jobs, {"priority": self._random.randrange(100)} if verb == "edit" else {})

    async def _submit(self, spool=False):
        choose = self._random.choice
        argv = ["bash", str(_JOB), str(choose(_TENTHS)), choose("0000000001"), choose(("meek", "meek", "stubborn"))]
        options = {"count": choose((1, 1, 1, 2)), "hold": choose((False, False, True)), "spool": spool}
        options |= {"output": os.devnull, "clean_env": True}
        if nodes := choose(_NODES):
            argv[2], options["nodes"] = str(choose(_WIDE_TENTHS)), nodes
        if choose((False, False, True)):  # so that a blob is stored, and fetched by a worker
            argv.append(salt := next(self._tokens))
            options["env"] = {"SALT": salt}
        if limit_s := choose(_LIMITS_S):
            options["time"] = limit_s
        if deferral_s := choose(_DEFERRALS_S):
            options["begin"] = datetime.fromtimestamp(self._booted + time.monotonic() + deferral_s, UTC).isoformat()
            options["name"] = "soon" if deferral_s < 60 else "much-later"
        if choose((False, True)):
            options["key"] = next(self._tokens)
            self._keyed = argv, options
        if (told := await self._send("submit", argv, options)) and not spool:
            self._recent.append(str(told.id))
            if not self._unread.full():
                self._unread.put_nowait(told.id)

    async def _send(self, verb, target, options):
        line = {"token": next(self._tokens), "verb": verb, "target": target, "options": options}
        _say(line := line | {"sent_s": time.monotonic()})
        try:
            told = await getattr(self._pool, verb)(target, reason=line["token"], **options)
        except jobtrail.Refused as refusal:
            _say(line | {"told_s": time.monotonic(), "refused": refusal.code, "message": str(refusal)})
            return None
        except jobtrail.Unreachable as error:
            _say(line | {"doubt": str(error)})
            return None
        if verb == "submit":
            outcome = {"changed": told.count, "submissions": [told.id]}
        else:
            outcome = {"changed": told.changed, "position": [told.position.sequence, told.position.index]}
        _say(line | {"told_s": time.monotonic(), "told": outcome})
        return told

    async def _read_back(self):
        """Apart from the commands, which must go on while the projector is away."""
        while True:
            submission = await self._unread.get()
            try:
                _say({"read": submission, "found": len(await self._pool.show(submission))})
            except jobtrail.Refused as refusal:
                _say({"read": submission, "found": 0, "refused": refusal.code, "message": str(refusal)})


def _say(line):
    os.write(1, json.dumps(line).encode() + b"\n")  # in one piece, whenever we are killed


async def _main(role, seed, booted):
    async with jobtrail.connect(timeout=_PATIENCE_S) as pool:
        await User(pool, seed, float(booted)).work(role)


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
