"""Scenes: every hold that the system places, and every reason for which a command skips a job."""

from jobtrail.events.commands import Edit, Hold, Release, Remove, Requeue, SendSignal
from jobtrail.events.spec import Dependency, Rules, Signal, SpecChange
from tests.support.rig import jobs


def dependencies(story):
    def child(kind, parent, **options):
        return story.add(f"after-{kind}", after=(Dependency(kind, str(parent)),), **options)

    parent = story.add("parent", count=2)
    ok, each = child("ok", parent), child("each", parent, count=2)
    notok, after_any = child("notok", f"{parent}.0"), child("any", parent)
    story.mark("jobs wait for others")
    story.exit(f"{parent}.0")
    story.exit(f"{each}.0")
    story.exit(f"{parent}.1", 2)
    story.exit(after_any)
    [successor] = story.resubmit({f"{parent}.1": "failed"}, change=SpecChange(priority=5), reason="mended").submissions
    story.resubmit({f"{parent}.1": "failed"})
    story.exit(f"{successor}.1")
    story.exit(ok)
    story.exit(f"{each}.1")

    removed = story.add("is-removed", count=3, hold=True)
    child("ok", removed)
    removal = story.do(Remove(jobs(removed)), "ana")
    story.resubmit({f"{removed}.0": "removed"}, selector=jobs(), cause=removal.position, hold=True)
    child("ok", f"{removed}.1")
    child("ok", 2)
    orphans = story.add("has-no-counterpart", count=2, hold=True)
    story.do(Edit(jobs(orphans), SpecChange(after=(Dependency("each", "1"),))), "ana")
    story.do(Remove(jobs(notok)), "ana")
    child("notok", 1)
    for job in [story.add("alone", after=(Dependency("singleton"),)) for _ in range(2)]:
        story.exit(job)


def max_fails(story):
    number = story.add("fails-too-often", count=5, cpus=4, max_fails=1)
    story.exit(f"{number}.0", 2)
    story.exit(f"{number}.1")


def own_rules(story):
    rules = Rules("NumJobStarts == 1 && JobStatus == 2", "NumJobStarts == 1", "NumJobStarts > 1")
    job = story.started("has-periodic-rules", rules=rules)
    for _ in range(2):
        story.pass_time(10)
        story.stop(job)
    story.add("is-held-by-the-clock", count=3, cpus=64, rules=Rules(periodic_hold="time() > 0"))
    story.add("is-removed-at-once", hold=True, rules=Rules(periodic_remove="true"))
    story.pass_time(10)
    story.exit(story.started("is-held-at-its-exit", rules=Rules(on_exit_hold="ExitCode =!= 0")), 4)
    job = story.started("runs-until-it-is-content", rules=Rules(on_exit_remove="NumJobStarts > 1"))
    story.exit(job)
    story.pass_time(5)
    story.exit(job)
    job = story.started("retries-by-its-rule", retries=1, rules=Rules(on_exit_remove="ExitCode == 9"))
    story.exit(job)
    story.pass_time(5)
    story.exit(job, 9)


POOL_RULES = Rules(
    periodic_hold="Paused =?= true && NumJobStarts == 1 && JobStatus == 2",
    periodic_release="Paused =?= true",
    periodic_remove="Paused =?= true && NumJobStarts > 1",
    on_exit_hold="ExitCode =?= 77",
    on_exit_remove="ExitCode =!= 75",
)


def pool_rules(story):
    job = story.started("meets-the-pools-rules", group="physics", attributes={"Paused": "true"})
    for _ in range(2):
        story.pass_time(20)
        story.stop(job)
    job = story.started("exits-by-the-pools-rules", group="physics")
    story.exit(job, 75)
    story.pass_time(5)
    story.exit(job, 77)


def skips(story):
    """A command that can do nothing is refused, so most of these also name a job that they change."""
    completed, failed = 1, 2
    story.do(Remove(jobs(removed := story.add("removed", hold=True))), "ana")
    held, by_admin = story.add("held", hold=True), story.add("held-by-an-admin", hold=True)
    bens = story.add("not-anas", actor="ben", hold=True)
    pending = story.add("pending", cpus=64)
    running, stopping, leaving = (story.started(name) for name in ("running", "stopping", "leaving"))
    story.do(Hold(jobs(by_admin), reason="under review"))
    story.do(Requeue(jobs(stopping)), "ana")
    story.do(Remove(jobs(leaving)), "ana")
    story.mark("jobs are stopping")

    story.do(Remove(jobs(removed, leaving)), "ana")
    story.do(Requeue(jobs(held, stopping)), "ana")
    story.do(SendSignal(jobs(completed, failed, removed, held, bens, running, leaving), Signal(10)), "ana")
    story.do(Hold(jobs(held)), "ana")
    story.do(Release(jobs(by_admin, running)), "ana")
    story.do(Release(jobs(by_admin, held)), "ana")
    story.do(Hold(jobs(by_admin), as_user=True, hands_over=True))
    story.do(Edit(jobs(by_admin), SpecChange(priority=0)), "ana")
    story.do(Edit(jobs(by_admin, running, stopping), SpecChange(priority=1)), "ana")
    story.do(Edit(jobs(by_admin, running), SpecChange(time_limit_s=60)), "ana")
    states = {completed: "completed", running: "running", stopping: "stopping", by_admin: "held", pending: "pending"}
    story.resubmit(states | {removed: "removed"}, hold=True)
    story.do(Remove(jobs(bens, pending)))
    story.resubmit({failed: "failed", bens: "removed"}, "ben", hold=True)
    story.stop(stopping)
    story.stop(leaving)
    for job in (running, stopping, held):
        story.exit(job)
