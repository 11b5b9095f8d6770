"""`condor_wait`. Like HTCondor's, it goes by the log file alone."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from jobtrail.compat.htcondor import ad_forms, log_events, logformat, userlog
from jobtrail.compat.htcondor.options import Options
from jobtrail.compat.htcondor.store import Store
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.profile import find_profile
from jobtrail.terminal import output

_OPTIONS = ("w|ait SECONDS", "n|um N", "s|tatus", "e|cho", "d|ebug", "v|ersion")
_FORMS = {"json": ad_forms.as_json, "xml": ad_forms.as_xml}
_JOB = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,10})(?:\.0)?)?")
_STATUS = {logformat.SUBMIT: "submitted", logformat.TERMINATED: "completed", logformat.ABORTED: "aborted"}
_POLL_S = 0.1
_RESUME_S = 5


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_wait [OPTIONS] LOG [CLUSTER[.PROC]]", _OPTIONS)
    if not 1 <= len(options.words) <= 2:
        raise Invalid("give a log file, and at most one cluster or job")
    path, *named = options.words
    if not (job := _JOB.fullmatch(named[0]) if named else None) and named:
        raise Invalid(f"Couldn't understand job number: {named[0][:80]}")
    if (form := options.letters("echo")) and form.lower() not in _FORMS:
        raise Invalid(f"-echo:{form[:80]} is not supported; there are -echo, -echo:json and -echo:xml")
    try:
        log = Path(path).open(encoding="utf-8-sig", errors="replace")  # noqa: SIM115
    except OSError as error:
        raise Error(f"Couldn't open {path}: {error.strerror}") from None
    with log:
        return _wait(log, tuple(int(part) for part in job.groups() if part) if job else (), options)


def _wait(log: TextIO, wanted: tuple[int, ...], options: Options) -> int:
    limit_s, enough = options.number("wait"), options.number("num")
    deadline = float("inf") if limit_s is None else time.monotonic() + limit_s
    submitted: set[tuple[int, int]] = set()
    ended: set[tuple[int, int]] = set()
    for event in _events(log):
        if event is None:  # the end of what has been written
            if not submitted and not enough:
                raise Error("This log does not mention that job!" if wanted else "This log does not mention any jobs!")
            if submitted <= ended and not enough:
                output.say("All jobs done.")
                return 0
            if time.monotonic() >= deadline:
                output.say("Time expired.")
                return 1
        elif (head := logformat.HEAD.match(event)) and (job := (int(head[2]), int(head[3])))[: len(wanted)] == wanted:
            code = int(head["code"])
            _report(head, code, job, options)
            if code in _STATUS:
                (submitted if code == logformat.SUBMIT else ended).add(job)
            if enough and len(ended) >= enough:
                output.say(f"Specifed number of jobs ({enough}) done.")  # HTCondor's spelling
                break
    return 0


def _report(head: re.Match[str], code: int, job: tuple[int, int], options: Options) -> None:
    event, form = head.string, _FORMS.get(options.letters("echo").lower())
    if "echo" in options:
        output.prose(form(log_events.ad_of(head)) if form else event)
    if "status" in options and (code in _STATUS or code == logformat.EXECUTE):
        what = _STATUS.get(code) or f"executing on host {event.splitlines()[0].partition('host: ')[2]}"
        output.say(f"{job[0]}.{job[1]}.0 {what}")


def _events(log: TextIO) -> Iterator[str | None]:
    """Each whole event, and None whenever there is no more for now."""
    event, resumed = "", -float("inf")
    while True:
        for line in iter(log.readline, ""):
            event += line
            if event.rstrip().endswith("\n..."):
                yield event.strip() + "\n"
                event = ""
        yield None
        if time.monotonic() - resumed > _RESUME_S:
            resumed = time.monotonic()
            with suppress(Error, OSError):  # somebody else's log needs no pool
                userlog.resume(Store(find_profile()))
        time.sleep(_POLL_S)
