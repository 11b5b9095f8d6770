"""`jobtrail pilots`. It imports the launcher late, which keeps `--help` quick and the CLI portable."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from jobtrail.cli import options
from jobtrail.cli.service_options import parsed_by, period
from jobtrail.events import limits
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.events.ids import check_name
from jobtrail.events.profile import find_profile
from jobtrail.pilots.terms import Terms
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.units import parse_gpus, parse_size_mib

if TYPE_CHECKING:
    from jobtrail.pilots.folder import Folder

_MOST_PILOTS = 10_000


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise Invalid(f"cannot split it into words: {str(error).lower()}") from None


def _count(flag: str, default: int, most: int, purpose: str) -> Any:
    return click.option(flag, type=click.IntRange(1, most), metavar="N", help=f"{purpose} Default: {default}.")


_DEFAULTS = Terms("")
_terms = options.stacked(
    _count("--max-pilots", _DEFAULTS.max_pilots, _MOST_PILOTS, "The most pilots at the site, queued or running."),
    _count("--max-queued", _DEFAULTS.max_queued, _MOST_PILOTS, "The most of them that have yet to join the pool."),
    period("--time", "time_s", "Each pilot's time limit. Default: 1h."),
    _count("--cpus", _DEFAULTS.cpus, limits.RESOURCE_AMOUNT, "Each pilot's CPUs."),
    click.option(
        "--memory",
        "memory_mib",
        metavar="SIZE",
        callback=parsed_by(parse_size_mib),
        help="Each pilot's memory. Default: what the site gives.",
    ),
    click.option("--gpus", metavar="[MODEL:]N", callback=parsed_by(parse_gpus), help="Each pilot's GPUs."),
    period("--idle-exit", "idle_exit_s", "A pilot ends once it has had no job for so long. Default: 5m."),
    period("--interval", "interval_s", "The pause between two looks at the pool and the site. Default: 15s."),
    click.option("--setup", metavar="COMMANDS", help="For bash to run before the worker, like 'module load cuda'."),
    click.option(
        "--worker-options",
        metavar="OPTIONS",
        callback=parsed_by(_words),
        help="More for `jobtrail worker`, like '--scratch /local'.",
    ),
    click.option(
        "--commands",
        type=click.Path(exists=True, file_okay=False),
        metavar="FOLDER",
        help="Where the site's commands are. Default: on PATH, past any of jobtrail's shims.",
    ),
    click.argument("site_options", nargs=-1, metavar="[-- SITE_OPTIONS...]"),
)


@click.group()
def pilots() -> None:
    """Keep workers queued in another scheduler while your jobs wait.

    \b
    jobtrail pilots slurm --detach --cpus 16 --time 4h -- --account=physics
    jobtrail pilots status
    jobtrail pilots stop
    """


def _add_scheduler(scheduler: str, title: str, submit: str) -> None:
    @pilots.command(
        scheduler,
        help=f"Keep pilots in {title}.\n\nSITE_OPTIONS go to {submit}. Without --detach it runs until Ctrl-C, and then "
        "cancels its pilots.",
    )
    @click.option("--detach", "-d", is_flag=True, help="Return once the pool and the site agree, and leave it running.")
    @click.option("--dry-run", is_flag=True, help="Show what would be submitted, and for which jobs.")
    @click.option(
        "--name",
        default=scheduler,
        metavar="NAME",
        callback=parsed_by(lambda name: check_name("launcher", name)),
        help=f"Tells several launchers apart. Default: {scheduler}.",
    )
    @_terms
    def launch(
        detach: bool, dry_run: bool, name: str, gpus: tuple[str | None, int] | None, commands: str | None, **given: Any
    ) -> None:
        model, count = gpus or (None, 0)
        search_path = tuple(str(Path(each).absolute()) for each in ([commands] if commands else os.get_exec_path()))
        chosen = {term: value for term, value in given.items() if value is not None}
        _launch(name, Terms(scheduler, gpus=count, gpu_model=model, search_path=search_path, **chosen), detach, dry_run)


_add_scheduler("slurm", "Slurm", "sbatch")
_add_scheduler("pbs", "PBS", "qsub")
_add_scheduler("htcondor", "HTCondor", "condor_submit, like accounting_group=physics")


def _launch(name: str, terms: Terms, detach: bool, dry_run: bool) -> None:
    from jobtrail.pilots import control
    from jobtrail.pilots.folder import Folder
    from jobtrail.services.runtime.home import Home

    folder = Folder(Home.current(), name)
    _check_worker_options(terms)
    _warn_of_address()
    if dry_run:
        _dry_run(folder, terms)
        return
    with control.prepared(folder, terms) as lock:
        if detach:
            control.detach(folder, lock)
        how_to_stop = "`jobtrail pilots stop`" if detach else "Ctrl-C"
        most = plural(terms.max_pilots, "pilot")
        output.say(f"The launcher {name} keeps up to {most} while your jobs wait. {how_to_stop} cancels them.")
        if not detach:
            control.serve(folder)


def _check_worker_options(terms: Terms) -> None:
    """Refuses an unknown option now, and not after hours in the queue. Values may name files that only nodes have."""
    from jobtrail.cli.worker import worker

    try:
        _, others, _ = worker.make_parser(click.Context(worker)).parse_args(list(terms.worker_options))
    except click.UsageError as error:
        raise click.BadParameter(error.format_message(), param_hint="--worker-options") from None
    if others:
        raise click.BadParameter(f"{others[0]!r} is not an option", param_hint="--worker-options")


def _warn_of_address() -> None:
    from jobtrail.services.admin.bus.addresses import is_loopback

    address = urlsplit(find_profile().servers[0])
    if is_loopback(address.hostname or ""):
        output.warn("only pilots on this machine can join, unless the pool is started with --listen 0.0.0.0")
    elif address.scheme != "tls":
        output.warn("the pool has no TLS, so the site's network carries its passwords and jobs in the clear")


def _dry_run(folder: "Folder", terms: Terms) -> None:
    from jobtrail.pilots import survey, wording
    from jobtrail.pilots.planner import Observation, Planner
    from jobtrail.pilots.script import script
    from jobtrail.pilots.sites import site_of

    site = site_of(terms, folder.path)
    site.check()
    demand = with_pool(lambda link: survey.demand(link, terms, samples=()))
    first = Planner(terms).plan(Observation((), {}, (), demand), now_s=0).submit
    program, *arguments = site.submission("PILOT")
    output.say(f"Would submit {plural(first, 'pilot')} at first, as {wording.demand(demand, terms)}. In {folder.path}:")
    output.say("", shlex.join([site.find(program), *arguments]), "", "PILOT.sh is:", "")
    output.prose(script(terms, folder, "PILOT"))
    for unfit in demand.unfit:
        output.note(wording.unfit(unfit, terms))


def _named(name: str | None) -> "list[Folder]":
    from jobtrail.pilots.folder import Folder
    from jobtrail.services.runtime.home import Home

    folders = [folder for folder in Folder.all_in(Home.current()) if name in (None, folder.name)]
    if name is not None and not folders:
        raise Refused("not_found", f"there is no launcher {name[:80]!r}; `jobtrail pilots status` lists them")
    return folders


@pilots.command()
@click.argument("name", required=False)
def stop(name: str | None) -> None:
    """Stop a launcher, or all, and cancel its pilots.

    The jobs that they were running go back to the queue. It also cancels what a killed launcher has left.
    """
    if not stop_launchers(name):
        output.say("No launcher is running.")


def stop_launchers(name: str | None = None) -> int:
    """Stops one or all, and gives how many ran. Raises Error, once it has tried them all, if any has pilots left."""
    stopped, errors = 0, []
    for folder in _named(name):
        from jobtrail.pilots import control

        try:
            if control.stop(folder):
                stopped += 1
                output.say(f"The launcher {folder.name} is stopped, and its pilots are cancelled.")
        except (Error, OSError) as error:
            errors.append(str(error))
    if errors:
        raise Error("; ".join(errors))
    return stopped


@pilots.command()
@click.argument("name", required=False)
@options.as_json
def status(name: str | None, as_json: bool) -> None:
    """Show each launcher's pilots, the jobs that fit none, and the last failure with its output."""
    from jobtrail.pilots.status import lines, row

    found = [(folder, record) for folder in _named(name) if (record := folder.read())]
    if as_json:
        output.json_lines(row(folder, record) for folder, record in found)
        return
    if not found:
        output.say("There is no launcher. `jobtrail pilots slurm --detach` starts one.")
    for folder, record in found:
        output.say(*lines(folder, record))
        table = output.Table("PILOT", "JOB", "STAGE", "REASON")
        table.add((pilot.name, pilot.id, pilot.stage, pilot.reason) for pilot in record.pilots)
