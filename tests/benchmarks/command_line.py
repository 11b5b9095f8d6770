"""One call of a command, and `sbatch` in a loop, taking turns with the real HTCondor's if PEERS is set."""

from collections import defaultdict
from functools import partial
from itertools import count
from statistics import mean, median

from tests.benchmarks.condor import real_condor
from tests.benchmarks.measure import PARKED, call, figure, fresh_pool, program, queued, spread
from tests.support.shims import Shell

ROUNDS = 10
CALLS = 20  # of one kind in a row, as a loop makes them


def command_line():
    with fresh_pool() as (pool, client), real_condor() as condor:
        Shell(pool)
        shims, numbers = pool.work.parent / "shims", count(1)
        job = f"{client.submit(['/bin/true'], **PARKED).id}.0"

        def hold_and_release(change, calls=CALLS):
            """The times of the holds."""
            return [change(verb) for _ in range(calls // 2) for verb in ("hold", "release")][::2]

        def sbatch():
            script = pool.work / f"{(number := next(numbers))}.sh"
            script.write_text(f"#!/bin/sh\n#SBATCH --hold --mem={number}M --output=/dev/null\necho {number}\n")
            return call(pool, shims / "sbatch", script)

        def cold(verb):
            return call(pool, "/usr/bin/env", "JOBTRAIL_WARM=0", shims / f"condor_{verb}", job)

        turns = {
            "shim": partial(hold_and_release, lambda verb: call(pool, shims / f"condor_{verb}", job)),
            "jobtrail": partial(hold_and_release, lambda verb: call(pool, program("jobtrail"), verb, job)),
            "jobtrail-shim": partial(hold_and_release, lambda verb: call(pool, shims / "jobtrail", verb, job)),
            "cold-shim": partial(hold_and_release, cold, 2),
            "sbatch-loop": lambda: [sbatch() for _ in range(CALLS)],
        }
        if condor:
            turns["condor_hold"] = partial(hold_and_release, condor)
            turns["condor_submit-loop"] = lambda: [condor("submit") for _ in range(CALLS)]
        pool.warm_up(shims / "squeue")
        seconds = defaultdict(list)
        for _ in range(ROUNDS):
            for name, turn in turns.items():
                seconds[name] += turn()
        assert queued(client, state="held") == ROUNDS * CALLS
        assert len(client.history(job, type="held")) == ROUNDS * (3 * CALLS // 2 + 1)

    for name, times in seconds.items():
        whose = {"peer": "htcondor", "version": None} if name.startswith("condor") else {}
        if name.endswith("loop"):
            ratio = {"of_condor_submit": round(mean(seconds["condor_submit-loop"]) / mean(times), 2)} if condor else {}
            yield figure(name, 1 / mean(times), "jobs/s", **ratio, **whose)
        else:
            ratio = {"times_condor_hold": round(median(times) / median(seconds["condor_hold"]), 2)} if condor else {}
            yield spread(name, [1000 * each for each in times], "ms", **ratio, **whose)


WORKLOADS = {"command-line": command_line}
