"""`jobtrail simulate`."""

import gc
from pathlib import Path

import click

from jobtrail.cli import options
from jobtrail.client.values import moment_us
from jobtrail.events.errors import Invalid


@click.command()
@click.argument("trace", required=False, type=click.Path(path_type=Path))
@click.option(
    "--policy",
    type=click.Choice(["fcfs", "easy", "learnt"]),
    help="Strict order; backfill; or backfill in the learnt order. Default: easy.",
)
@click.option(
    "--cpus", type=click.IntRange(1, 10**9), metavar="N", help="The machine's size, if not the trace's MaxProcs."
)
@click.option("--node-cpus", type=click.IntRange(1), metavar="N", help="Divide the machine into nodes of this size.")
@click.option("--from-history", is_flag=True, help="Replay this pool's own jobs on its nodes, instead of a trace.")
@click.option("--config", type=click.Path(), metavar="FILE", help="The policy to replay them under.")
@click.option("--since", metavar="WHEN", help="Only the jobs submitted since then, like 2025-03-01 or 7d.")
@options.as_json
def simulate(
    trace: Path | None,
    policy: str | None,
    cpus: int | None,
    node_cpus: int | None,
    from_history: bool,
    config: str | None,
    since: str | None,
    as_json: bool,
) -> None:
    """Run the scheduler on a workload, under a virtual clock.

    TRACE is in the Standard Workload Format, plain or gzip, and needs no pool. Its jobs go in the order of submission,
    with no fair share, unless the order is learnt. --from-history changes nothing in the pool.
    """
    # Late, as `jobtrail --help` imports this module.
    from jobtrail.cli.simulating import of_history, of_trace

    gc.set_threshold(50_000, 20, 100)
    if from_history and not (trace or cpus or node_cpus):
        of_history.simulate(config, policy, moment_us(since) or 0, as_json)
    elif trace and not (from_history or config or since):
        of_trace.simulate(trace, policy or "easy", cpus, node_cpus, as_json)
    else:
        raise Invalid("give either TRACE [--policy --cpus --node-cpus], or --from-history [--policy --config --since]")
