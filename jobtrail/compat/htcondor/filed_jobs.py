"""Jobs that a file tells of, in place of the pool's: `-jobads`, `-userlog` and `condor_history -file`."""

import getpass
from collections.abc import Iterable

from jobtrail.compat.htcondor import ad_files, log_events
from jobtrail.compat.htcondor.jobs import COMPLETED, HELD, IDLE, REMOVED, Run
from jobtrail.compat.htcondor.plain_ads import Attributes, PlainAd, number_in, source_of, text_in
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import CPUS, MEMORY, JobSpec, JobState

_STATES: dict[float, JobState] = {IDLE: "pending", REMOVED: "removed", COMPLETED: "completed", HELD: "held"}


def in_ads(path: str, form: str = "") -> list[Run]:
    return _runs(ad_files.read(path, form))


def in_log(path: str) -> list[Run]:
    return _runs(log_events.jobs_in(ad_files.text_of(path), getpass.getuser()))


def _runs(ads: Iterable[Attributes]) -> list[Run]:
    return [_run(PlainAd(ad)) for ad in ads]


def _run(ad: PlainAd) -> Run:
    """With what the tables read. Expressions read the ad itself."""

    def number(name: str, unit: int = 1) -> int:
        return int(number_in(ad, name)) * unit

    state, requirements = _STATES.get(number("jobstatus"), "running"), ad.get("requirements")
    spec = JobSpec(
        argv=(text_in(ad, "cmd"), *filter(None, [text_in(ad, "arguments") or text_in(ad, "args")])),
        cwd=text_in(ad, "iwd"),
        name=text_in(ad, "jobbatchname"),
        resources={CPUS: number("requestcpus") or 1, MEMORY: number("requestmemory")},
        priority=number("jobprio"),
        requirements=None if requirements is None else source_of(requirements),
    )
    job = JobRun(
        Span(number("clusterid"), number("procid"), number("procid")),
        state,
        text_in(ad, "owner"),
        spec=0,
        priority=spec.priority,
        submitted_us=number("qdate", SECOND_US),
        node=text_in(ad, "remotehost") or None,
        started_us=number("jobcurrentstartdate", SECOND_US) if state == "running" else None,
        entered_us=number("completiondate", SECOND_US) or number("enteredcurrentstatus", SECOND_US),
        age_us=number("remotewallclocktime", SECOND_US),
        run_us=number("lastremotewallclocktime", SECOND_US),
        cpu_us=number("remoteusercpu", SECOND_US),
        peak_memory_kib=number("residentsetsize") or number("imagesize"),
    )
    return Run(job, spec, {}, ad)
