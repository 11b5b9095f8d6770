"""One task. It fills in `$(Node)` and, if files move, runs the program in a scratch folder of its own."""

import os
import signal
import subprocess
import sys
from types import FrameType

import msgspec

from jobtrail._startup import first_environment
from jobtrail.events.dialects import HTCONDOR_TASK
from jobtrail.events.spec import JobSpec, Transfer
from jobtrail.services.worker.shepherd import staging
from jobtrail.services.worker.shepherd.messages import SCRATCH, Staging
from jobtrail.streams.agent import exit_as
from jobtrail.streams.messages import Exit

_PASSED_ON = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2
_NOT_STARTED = 127


def main(terms: str) -> int:
    rank = os.environ["_CONDOR_PROCNO"]
    spec = msgspec.json.decode(terms.replace(HTCONDOR_TASK, rank), type=JobSpec)
    environment = {name: value.replace(HTCONDOR_TASK, rank) for name, value in first_environment().items()}
    try:
        if spec.transfer:
            exit_as(_run_apart(spec, spec.transfer, f"{os.environ['JOBTRAIL_SCRATCH']}/task{rank}", environment))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execve("/bin/sh", _through_shell(*spec.argv), environment)
    except (staging.StagingError, OSError) as error:
        os.write(2, os.fsencode(f"jobtrail: task {rank}: {error}\n"))
    return _NOT_STARTED


def _through_shell(*argv: str) -> list[str]:
    """It looks in PATH, and runs a script with no #! line."""
    return ["/bin/sh", "-c", 'exec "$@"', "jobtrail", *argv]


def _run_apart(spec: JobSpec, moved: Transfer, folder: str, environment: dict[str, str]) -> Exit:
    plan = Staging(folder, {}, moved.inputs, moved.executable, moved.outputs, moved.remaps)
    program = staging.set_up(plan, spec.argv[0], lambda phase: None)
    names = ("PWD", "TMPDIR", "TMP", "TEMP", "_CONDOR_SCRATCH_DIR", "_CONDOR_JOB_IWD")
    environment |= dict.fromkeys(names, f"{folder}/{SCRATCH}")
    child = subprocess.Popen(_through_shell(program, *spec.argv[1:]), env=environment)
    heard: set[int] = set()

    def pass_on(number: int, frame: FrameType | None) -> None:
        heard.add(number)
        if number != signal.SIGTERM and os.getsid(0) != os.getpid():  # or it was for our whole group
            child.send_signal(number)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    code = child.wait()
    if signal.SIGTERM not in heard:
        staging.bring_back(plan, spec.cwd, has_succeeded=code == 0)
    return Exit(code)


sys.exit(main(sys.argv[1]))
