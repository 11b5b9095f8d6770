"""Scenes: every way in which an attempt ends."""

from jobtrail.events.commands import Drain, Edit, Hold, Release, Remove, Requeue, Resume, SendSignal
from jobtrail.events.spec import Signal, SpecChange, TimeWarning, Transfer
from jobtrail.events.workers import Heartbeat, Incarnation, Join, Report, Result
from tests.support.rig import jobs

LAUNCH_ERRORS = (
    "cannot enter the working folder '/data/gone': no such file or directory",
    "cannot run 'job': no such file on the job's PATH",
    "cannot run 'job': '/bin/job' is not executable",
    "cannot run './job': its interpreter does not exist; check its #! line, also for a Windows line ending",
    "cannot run './job': permission denied",
    "cannot read '/data/in': no such file or directory",
    "cannot write to '/data/out': read-only file system",
    "cannot write to /scratch/1: No space left on device",
    "cannot transfer the input 'in.dat': No such file or directory",
    "cannot transfer the input 'in/a': Permission denied (and 2 more)",
    "cannot transfer the program './job': No such file or directory",
    "the node runs only the jobs of the Unix account ben",
    "the Unix account ana has uid 0, and ana is not an admin",
    "the node has no Unix account ana; an admin can create it, or name another with `jobtrail user add ana --unix-user`",  # noqa: E501
    "the node cannot start a process: resource temporarily unavailable",
    "the node cannot make the job's cgroup: permission denied",
    "the worker cannot become uid 1001: operation not permitted",
)
LOSSES = ("the node's lease ran out", "the job's shepherd died", "the job's shepherd was told to exit", "")


def exits(story):
    story.exit(story.started("completes"))
    story.exit(story.started("fails"), 3)
    story.end(story.started("crashes"), "exited", 139, signal=11)
    story.end(story.started("gets-a-nameless-signal"), "exited", 168, signal=40)
    job = story.started("uses-up-its-retries", retries=2)
    for _ in range(3):
        story.exit(job, 1)
        story.pass_time(5)
    job = story.started("succeeds-at-its-retry", retries=1)
    story.end(job, "exited", 137, signal=9)
    story.pass_time(5)
    story.exit(job)


def time_limits(story):
    job = story.started("runs-too-long", time_limit_s=90, warning=TimeWarning(Signal(10, to_all=True), 30))
    story.pass_time(91)
    story.do(Requeue(jobs(job, story.add("waits", hold=True))), "ana")
    story.stop(job)
    job = story.started("exits-at-its-limit", time_limit_s=5400)
    story.pass_time(5401)
    story.exit(job)
    job = story.started("is-lost-at-its-limit", time_limit_s=3600)
    story.do(Edit(jobs(job), SpecChange(time_limit_s=10), reason="make room"))
    story.pass_time(11)
    story.end(job, "lost", error=LOSSES[0])


def memory(story):
    def outgrow(job, mib):
        story.end(job, "over_memory", 137, signal=9, peak_memory_kib=mib * 1024 - 1)

    outgrow(story.started("outgrows-its-memory", resources={"memory_mib": 1000}), 1200)
    outgrow(story.started("outgrows-it-under-slurm", resources={"memory_mib": 100}, dialect="slurm"), 150)
    job = story.started("gets-more-memory", resources={"memory_mib": 1000}, retry_memory_mib=2000)
    outgrow(job, 1100)
    story.exit(job)


def stops(story):
    job = story.started("is-stopped-in-every-way")
    for reason in ("", "bad input: see the log"):
        story.do(Hold(jobs(job), reason=reason), "ana")
        story.stop(job)
        story.do(Release(jobs(job), reason=reason), "ana")
        story.do(Requeue(jobs(job), reason=reason))
        story.stop(job)
        story.do(Drain(node := story.job(job).node, force=True, reason=reason))
        story.stop(job)
        story.do(Resume(node, reason=reason))
    story.never_ran(job, "stopped")
    story.start(job)
    story.do(SendSignal(jobs(job), Signal(12, to_steps=True)), "ana")
    story.do(Remove(jobs(job), reason="no longer needed", host="login1"), "ana")
    story.stop(job)

    story.do(Remove(jobs(job := story.started("exits-as-it-is-removed"))))
    story.exit(job)
    story.do(Hold(jobs(job := story.started("exits-as-it-is-held"))))
    story.exit(job)
    # A person's words that read like the pool's own must stay a person's words.
    story.do(Requeue(jobs(job := story.started("has-misleading-reasons")), reason="time limit of 1h reached"), "ana")
    story.stop(job)
    story.do(Hold(jobs(job), stop=False, reason="it used 2 MiB of memory, with a request of 1 MiB"), "ana")
    story.do(Remove(jobs(job), reason="exit code 3"), "ana")
    story.stop(job)


def launches(story):
    """With one node open, the first failure holds a job. With two, the job tries the other first."""
    story.do(Drain("n2"))
    number = story.add("cannot-launch", count=len(LAUNCH_ERRORS))
    for index, error in enumerate(LAUNCH_ERRORS):
        story.never_ran(f"{number}.{index}", "launch_failed", error)
    job = story.started("loses-its-output", dialect="htcondor", transfer=Transfer(outputs=("out.dat",)))
    story.end(job, "launch_failed", error="cannot transfer the output 'out.dat': No such file or directory")
    story.do(Resume("n2"))
    job = story.add("launches-nowhere")
    for _ in range(2):
        story.never_ran(job, "launch_failed", LAUNCH_ERRORS[1])


def losses(story):
    job = story.started("is-lost-again-and-again")
    for error in LOSSES:
        story.end(job, "lost", error=error)

    node, attempt = story.attempt(job)
    spec = story.state.nodes[node].spec
    with story.round() as draft:
        story.core.expire(draft, node)
    story.mark("a node is lost")
    story.hear(node, Join(Incarnation(node, 2), spec, (attempt,)))
    story.report(node, Report(attempt, 4242, Result("exited", 0, run_us=9_000_000)))

    node = story.state.nodes[story.job(job).node]
    story.hear(node.name, Join(Incarnation(node.name, 3), node.spec))

    name, attempt = story.attempt(job)
    node, evicted = story.state.nodes[name], Report(attempt, 4242, Result("evicted", 143, 15))
    story.hear(name, Heartbeat(node.incarnation, (evicted,), leaving=True))
    story.do(Resume(name))
    story.hear(name, Join(Incarnation(name, 4), node.spec))
    while story.job(job).node:
        story.end(job, "lost", error=LOSSES[1])
