"""For how long one user's heavy command keeps the controller from everybody else.

The core is driven as the commit loop drives it, and each stretch between two chances to pause is timed in CPU time:
`decoding` its bytes, `deciding` it, `recording` its events, `afterwards` the rounds that follow until the core rests,
a `listing` and a `why` of its jobs, the rounds that start a `neighbour`, and after a `restart` the first rounds of
a new leader.
"""

import gc
import time

import msgspec
from msgspec.structs import replace

from jobtrail.events.commands import Edit, Hold, Part, Refusal, Release, Remove, Resubmit, Submit
from jobtrail.events.commit import Draft, Tip
from jobtrail.events.dags import COLUMNS, Dag, StepRow, StepTerms
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Span
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import Dependency, Rules, SpecChange, Sweep
from jobtrail.services.controller import garbage_collection
from jobtrail.services.controller.decoding import command_in_steps
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.commands.ended_jobs import Lookup
from jobtrail.services.core.state_machine import Core
from tests.benchmarks.measure import figure
from tests.support.rig import ADMIN, Rig, jobs, spec

_MOST_RANGES = "0-199999:2"
_MOST_ROUNDS = 300
_NEIGHBOUR = "zoe"
_LONGEST_SWEEP = Sweep(("x",), [("1",)] * 1_200_000)


def _long(number):
    """An expression of nearly the greatest length, which no other equals."""
    return " && ".join(f"Cpus > -{number}.{term}" for term in range(420))


def _dense(number):
    """An expression with nearly the most tokens."""
    return "&&".join(["a"] * 2700) + f"&&{number}"


def _dry_run_of_a_resubmit(rig):
    rig.do(Remove(jobs(number := rig.submit(spec(9), array=_MOST_RANGES))))
    run = JobRun(Span(number, 0, 0), "removed", ADMIN, 0, rig.now_us, rig.now_us)
    originals = [(replace(run, jobs=Span(number, index, index)), spec(9)) for index in range(0, 200_000, 2)]
    return Resubmit(jobs(number), dry_run=True), Lookup(originals)


def _behind_stepped_arrays(rig):
    for _ in range(5):
        rig.submit(spec(9), array=_MOST_RANGES)
    return Submit(spec(9))


def _after(kind, parents):
    return tuple(Dependency(kind, str(parent)) for parent in parents)


def _ranges_with_dependencies(rig):
    return Submit(spec(after=_after("ok", [rig.submit(hold=True) for _ in range(1000)])), array=_MOST_RANGES)


def _index_by_index(rig):
    parents = [rig.submit(count=200_000, hold=True) for _ in range(1000)]
    return Submit(spec(after=_after("each", parents)), array=_MOST_RANGES)


def _scattered_parent(rig):
    rig.do(Remove(jobs(parent := rig.submit(array=_MOST_RANGES, hold=True))))
    return Submit(spec(after=tuple(Dependency("any", f"{parent}.{first}-200000") for first in range(1000))))


def _removal_of_an_awaited_parent(rig):
    parent = rig.submit(array="0-19999:2", hold=True)
    for _ in range(300):
        rig.submit(spec(after=_after("each", [parent])), array="0-199:2")
    return Remove(jobs(parent))


def _where(rig, source):
    return Hold(jobs(rig.submit(spec(9), count=10_000_000), where=source))


def _many_submissions(rig):
    for _ in range(30):
        with rig.round() as draft:
            for _ in range(1000):
                rig.core.command(draft, ADMIN, Submit(spec(9)))
    return Release(jobs(all=True, nodes=("n1",) * 9000))


def _large_dag(parents_of, **terms):
    """100,000 steps with one spec."""
    own = spec(9, templated=True, step=StepTerms(**terms))
    rows = [StepRow(f"s{number}", parents_of(number), (number,)).texts() for number in range(100_000)]
    return Submit(own, sweep=Sweep(COLUMNS, rows), dag=Dag("/large.dag"))


def _removal_of_a_dags_root(rig, parents_of):
    [number] = rig.do(_large_dag(parents_of)).submissions
    rig.pass_time(1)
    return Remove(jobs(f"{number}.0"))


def _chain(number):
    return (number - 1,) if number else ()


def _fan(number):
    return (0,) if number else ()


_HEAVY = {
    "dag": lambda rig: _large_dag(_chain),
    "dag-in-a-category": lambda rig: _large_dag(lambda number: (), category="c", category_most=50_000),
    "removal-of-a-chains-root": lambda rig: _removal_of_a_dags_root(rig, _chain),
    "removal-of-a-fans-root": lambda rig: _removal_of_a_dags_root(rig, _fan),
    "ranges-with-dependencies": _ranges_with_dependencies,
    "index-by-index": _index_by_index,
    "scattered-parent": _scattered_parent,
    "removal-of-an-awaited-parent": _removal_of_an_awaited_parent,
    "cheap-where": lambda rig: _where(rig, "ProcId < 0"),
    "costly-where": lambda rig: _where(rig, " + ".join(["ProcId"] * 800) + " < 0"),
    "release-of-nothing": lambda rig: Release(jobs(rig.submit(spec(9), array=_MOST_RANGES))),
    "dry-run-of-a-removal": lambda rig: Remove(jobs(rig.submit(spec(9), array=_MOST_RANGES)), dry_run=True),
    "dry-run-of-a-submit": lambda rig: Submit(spec(), array=_MOST_RANGES, dry_run=True),
    "dry-run-of-a-sweep": lambda rig: Submit(spec(), sweep=_LONGEST_SWEEP, dry_run=True),
    "edit-of-a-sweeps-output": lambda rig: Edit(
        jobs(rig.submit(spec(9), sweep=_LONGEST_SWEEP)), SpecChange(output="{x}.out")
    ),
    "dry-run-of-a-resubmit": _dry_run_of_a_resubmit,
    "behind-stepped-arrays": _behind_stepped_arrays,
    "dense-expressions": lambda rig: Submit(
        spec(), parts=tuple(Part(spec(requirements=_dense(n), rank=_dense(-n - 1))) for n in range(200))
    ),
    "search-of-many-submissions": _many_submissions,
    "long-expressions": lambda rig: Submit(spec(), parts=tuple(Part(spec(requirements=_long(n))) for n in range(200))),
    "many-parts": lambda rig: Submit(
        spec(), parts=tuple(Part(spec(requirements=f'Machine == "n{n}"', group=f"g{n}")) for n in range(20_000))
    ),
    "long-rules": lambda rig: Submit(
        spec(9), parts=tuple(Part(spec(9, rules=Rules(periodic_hold=f"!({_long(n)})"))) for n in range(200))
    ),
    "long-edit": lambda rig: Edit(jobs(rig.submit(spec(9), array="0-19999:2")), SpecChange(attributes={"A": _long(0)})),
}


class _Stopwatch:
    def __init__(self):
        self.longest_ms = {}
        self._since_s = time.process_time()

    def lap(self, name):
        garbage_collection.after_round(time.process_time() - self._since_s)
        now_s = time.process_time()
        self.longest_ms[name] = max(self.longest_ms.get(name, 0), round(1000 * (now_s - self._since_s)))
        self._since_s = now_s

    def timed(self, name, steps):
        """The result of the steps, each of which is a lap."""
        try:
            while True:
                next(steps)
                self.lap(name)
        except StopIteration as end:
            return end.value
        finally:
            self.lap(name)


def _run_rounds(core, now_us, watch, name):
    for _ in range(_MOST_ROUNDS):
        core.advance(Draft("benchmark", Tip(10**6), now_us))
        watch.lap(name)
        if core.due_us is None or core.due_us > now_us:
            return


def _stalls_ms(rig, command, lookup=None):
    payload, core, watch = msgspec.json.encode(replace(command, id=f"{rig.now_us // 1000}-a")), rig.core, _Stopwatch()
    sent = SentCommand(ADMIN, watch.timed("decoding", command_in_steps(payload)), lookup)
    draft = Draft("benchmark", Tip(10**5), rig.now_us)
    watch.lap("decoding")
    try:
        core.conclude(draft, sent, watch.timed("deciding", core.decide(sent, rig.now_us)))
    except Refused as error:
        core.refuse(draft, sent, Refusal.of(error))
    watch.lap("recording")
    _run_rounds(core, rig.now_us, watch, "afterwards")
    if submissions := core.state.queue.submissions:
        last = submissions[max(submissions)]
        explainer = core.explainer(rig.now_us)
        for first, _, _ in last.live.runs[:2000]:
            explainer.headline(JobId(last.id, first))
        watch.lap("listing")
        core.explainer(rig.now_us).everything(JobId(last.id, last.live.runs[-1][0]))
        watch.lap("why")
        rig.core.command(draft, _NEIGHBOUR, Submit(spec()))
        _run_rounds(core, rig.now_us, watch, "neighbour")
    core = Core(core.state)
    watch.lap("loading")
    _run_rounds(core, rig.now_us, watch, "restart")
    return watch.longest_ms


def command_stalls():
    garbage_collection.tune()
    for name, heavy in _HEAVY.items():
        rig = Rig()
        gc.collect()
        rig.join(cpus=8)
        rig.add_users(_NEIGHBOUR)
        made = heavy(rig)
        stalls_ms = _stalls_ms(rig, *made) if isinstance(made, tuple) else _stalls_ms(rig, made)
        pausable = (stall_ms for stage, stall_ms in stalls_ms.items() if stage not in ("recording", "loading"))
        yield figure(name, max(pausable), "ms", **stalls_ms)


WORKLOADS = {"command-stalls": command_stalls}
