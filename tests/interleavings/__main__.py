"""`python -m tests.interleavings`: the pure core under seeded faults, seed after seed, until there were enough."""

import itertools
import os
import sys
import time
import traceback
from collections import Counter
from multiprocessing import Pool

import click

from tests.interleavings.run import run


def _faults_of(seed):
    try:
        return seed, run(seed).faults, None
    except Exception:
        return seed, Counter(), traceback.format_exc()


@click.command(help=__doc__)
@click.option("--faults", "wanted", default=10_000, type=click.IntRange(1), show_default=True, help="How many.")
@click.option("--seed", "first", default=0, show_default=True, help="The first. One always does the same.")
def main(wanted, first):
    faults, began_s, workers = Counter(), time.monotonic(), len(os.sched_getaffinity(0))
    seeds = itertools.count(first)
    with Pool(workers) as pool:
        while faults.total() < wanted:
            for seed, more, failure in pool.map(_faults_of, list(itertools.islice(seeds, 4 * workers))):
                if failure:
                    sys.exit(f"{failure}\nFAILED at seed {seed}")
                faults += more
    for kind, count in sorted(faults.items()):
        print(f"{count:9,} {kind}")
    print(f"ok: {faults.total():,} faults, seeds {first} to {seed}, in {time.monotonic() - began_s:.0f} s")


if __name__ == "__main__":
    main()
