"""Scenes: every field of a job, a node, a policy and a reservation, and what only the service writes."""

from unittest import mock

from holds import POOL_RULES
from msgspec.structs import replace

from jobtrail.events import commands
from jobtrail.events.commit import Draft
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import Gpu
from jobtrail.events.policy import BlackHoles, Group, Partition, UserPolicy
from jobtrail.events.reservations import Override, StandingRule
from jobtrail.events.spec import JobSpec, Signal, SpecChange, Sweep, TimeWarning, Transfer
from jobtrail.events.workers import Incarnation, Join
from tests.support.rig import jobs, spec

HOUR_US = 3600 * SECOND_US
CLAIM = {"tasks": 1, "cpus_per_task": 1, "memory_per_task_mib": 256, "gpus_per_task": 1}
FLAGS = ("ignore_reservations", "ignore_jobs", "ignore_state", "ignore_idle_jobs")


def founding(story):
    story.mark("the pool is new")
    story.add_users("ana", "bob")
    story.do(commands.AddUser("ben", unix_user="guest"))
    gpus, resources = (Gpu("0", "a100"), Gpu("1")), {"memory_mib": 8192, "disk_mib": 10_000, "fpga": 1}
    story.join("n1", 4, resources, gpus=gpus, attributes={"Rack": '"r1"'}, memory_control="cgroup")
    story.join("n2", 4, {"memory_mib": 4096}, memory_control="watch")
    story.apply(black_holes=BlackHoles(enabled=False))  # the scenes' failures are no evidence against a node


def whole_policy(story):
    story.apply(
        require_group=True,
        quota_nodes='Rack == "r1"',
        backfill=False,
        half_life_s=3600,
        default_time_s=7200,
        default_memory_mib=128,
        lease_s=60,
        kill_grace_s=5,
        retry_delay_s=2,
        max_retry_delay_s=30,
        rule_period_s=10,
        black_holes=BlackHoles(False, 4, 0.5, 300, 1800),
        rules=POOL_RULES,
        groups={"physics": Group(4, None, False, 2.0, ("ana", "ben")), "physics.cms": Group(share=0.5), "art": Group()},
        partitions={"short": Partition("n[1-2]", True, 600, 3600), "long": Partition("n1")},
        user_defaults=UserPolicy(1.5, 1000, 100, 64),
        users={"ana": UserPolicy(max_running=50), "ben": UserPolicy(priority_factor=4.0)},
        limits={"matlab": 2},
    )


def whole_job(story):
    story.reserve("course", duration_s=7200, hosts="n1", users=("ana",))
    job = JobSpec(
        argv=("./align", "{sample}", "é {index:03}"),
        cwd="/data/{sample}",
        name="has-every-field",
        resources={"cpus": 2, "memory_mib": 512, "disk_mib": 100, "gpus:a100": 1, "fpga": 1, "matlab": 1},
        time_limit_s=1800,
        priority=7,
        output="{sample}.out",
        error="{id}.err",
        environment="e" * 32,
        templated=True,
        group="physics.cms",
        partition="long",
        requirements='Rack == "r1"',
        rank="Memory",
        attributes={"Project": '"x"'},
        begin_us=story.now_us + 60 * SECOND_US,
        reservation="course",
        warning=TimeWarning(Signal(10)),
        dialect="pbs",
        script="5" * 32,
        tasks=2,
        input="{sample}.in",
        appends=True,
        variables={"SAMPLE": "{sample}"},
        transfer=Transfer(("{sample}.dat",), False, ("result",), {"result": "{sample}.result"}),
    )
    sweep = Sweep(("sample",), [("a",), ("b",), ("c",)])
    submit = commands.Submit(job, sweep=sweep, throttle=1, key="once", host="login1", reason="a first try")
    [number] = story.do(replace(submit, id=f"{story.now_us // 1000}-a1"), "ana").submissions
    story.do(submit, "ana")
    story.pass_time(60)
    story.start(number)
    story.pass_time(600)
    story.mark("the whole policy is in force")
    story.exit(number)
    story.exit(f"{number}.1", 1)
    story.do(commands.Remove(jobs(f"{number}.2")), "ana")
    story.stop(f"{number}.2")
    story.do(commands.DeleteReservation("course"))
    story.exit(story.started("takes-a-whole-node", group="art", exclusive=True, dialect="moab"))


def reservations(story):
    job = story.started("is-in-the-way", requirements='Machine == "n2"', time_limit_s=30)
    story.reserve("repair", 120, 600, hosts="n2", users=("ben",))
    story.do(commands.Edit(jobs(job), SpecChange(time_limit_s=7200)))
    story.add("is-stranded", actor="ben", reservation="repair", cpus=64)
    story.pass_time(120)
    story.stop(job)
    story.pass_time(600)
    story.exit(job)

    story.reserve("demo", 86_400, 3600, hosts="n1", users=("ana",), groups=("physics",), flags=FLAGS, **CLAIM)
    times = {"start_us": story.now_us + 48 * HOUR_US, "end_us": story.now_us + 50 * HOUR_US}
    change = Override(hosts="n[1-2]", users=("ben",), groups=("art",), flags=FLAGS[:1], **CLAIM, **times)
    story.do(commands.ModifyReservation("demo", change, reason="moved"))
    story.reserve("open-ended", 200 * 3600, 3600, hosts="n2", users=("ana",), tasks=1)
    story.do(commands.ModifyReservation("open-ended", Override(end_us=None, tasks=None)))
    story.reserve("moves", 150 * 3600, 60, hosts="n[1-2]", tasks=1, cpus_per_task=1)
    story.do(commands.Drain(host := next(iter(story.reservations["moves"].places))))
    story.do(commands.Resume(host))
    story.reserve("everywhere", 100 * 3600, 60)

    night = StandingRule("day", 3, "Europe/Berlin", "22:00", "23:00", ("Mon", "Tue"), hosts="n1", **CLAIM)
    night = replace(night, users=("ana",), groups=("physics",), flags=FLAGS[:1])
    week = StandingRule("week", 1, start="Sat 08:00", end="Sat 09:00", hosts="n2")
    always = StandingRule("infinity", 1, hosts="n[3-4]", users=("bob",), tasks=6, cpus_per_task=1)
    rules = {"night": night, "weekly": week, "always": always}
    story.do(commands.ApplyPolicy(replace(story.state.policy, reservations=rules), starting=True))
    story.join("n4", 1, only_for="bob")
    story.do(commands.DeleteReservation("night.1"))
    story.do(commands.DeleteReservation("night.2", reason="a holiday"))
    story.mark("reservations stand")
    story.do(commands.ResetReservation("night.2"))
    story.apply(reservations={"night": replace(night, depth=2, end="23:30")})


def refusals(story):
    story.do(commands.Hold(jobs(9999), host="login1"), "ana")
    story.do(commands.Drain("n1"), "ana")
    story.do(commands.Remove(jobs(1)), "ana")
    story.do(commands.Submit(spec(priority=10**12)), "ana")
    story.do(commands.Submit(spec(), hold=True), "ben", spool=1)
    story.do(commands.Remove(jobs(9999)), "ben", spool=2)
    with story.round() as draft:
        for spool, code in enumerate(("missing_blob", "busy", "unavailable", "full", "internal"), 3):
            story.core.refuse(draft, "ben", commands.Submit(spec()), commands.Refusal(code, f"it was {code}"), spool)
        for _ in range(22):
            story.core.refuse(draft, "bob", None, commands.Refusal("invalid", "the command is not JSON"))
    story.pass_time(60)
    story.do(commands.Drain("n1"), "bob")
    story.do(commands.RevokeUser("bob", reason="has left"))


def long_decisions(story):
    """A decision in several commits, and one that a crash leaves unfinished. Real parts have 128 KiB each."""
    parts = (commands.Part(spec(2, name="differs"), 2, hold=True),)
    with mock.patch(f"{Draft.__module__}.PART_BYTES", 300):
        story.submit(spec(name="comes-in-parts"), "ana", hold=True, parts=parts)
        story.submit(spec(name="has-gaps", templated=True), "ana", array="0-4:2,9", hold=True)
        draft = Draft(f"writer-{story._writers}", story._chain.tip, story.now_us)
        story.core.command(draft, "ana", commands.Submit(spec(name="is-void"), hold=True))
    tip, stored = next(draft.sealed())
    story.commits.append(stored)
    story._chain.extend(tip.sequence, stored)
    story.restart()


def restoring(story):
    job = story.started("runs-through-a-restore", time_limit_s=600)
    with story.round() as draft:
        story.core.restore(draft, "ben", "restored from 'pool.backup'")
    story.restart()
    story.hear("n1", Join(Incarnation("n1", 9), story.state.nodes["n1"].spec))
    story.exit(job)


def last_jobs(story):
    """The log ends with jobs in every state."""
    story.started("still-runs", time_limit_s=600)
    story.do(commands.Hold(jobs(story.started("still-stops", time_limit_s=600))), "ana")
    story.add("still-waits", cpus=64)
    story.add("begins-much-later", begin_us=story.now_us + 100 * 8760 * HOUR_US)
    story.do(commands.Drain("n1", reason="new disks"))
    story.mark("the end")
