"""`salloc`. Its job only holds the resources. The command runs here, and its `srun`s enter the job."""

import asyncio
import os
import signal
import termios
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from jobtrail import hosts
from jobtrail.client.environment import SET_BY_THE_WORKER
from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.compat.slurm import allocation, inputs, jobs
from jobtrail.compat.slurm.allocation import Waiting
from jobtrail.compat.slurm.command import Arguments
from jobtrail.events.commands import Remove
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES
from jobtrail.jobfiles import outer_job
from jobtrail.jobfiles.slurm import environment, values
from jobtrail.jobfiles.slurm.flags import Flags, names
from jobtrail.jobfiles.slurm.options import HETEROGENEOUS, OF_CONTAINERS, REFUSED, SBATCH, Option, Options
from jobtrail.streams.messages import Kind
from jobtrail.terminal.console import PASSED_ON

_FOR_SCRIPTS = (
    "array", "error", "export", "export-file", "batch", "ignore-pbs", "input", "open-mode", "output", "parsable",
    "propagate", "requeue", "test-only", "wait", "wrap", *names(OF_CONTAINERS),
)  # fmt: skip
_OF_SBATCH = " ".join(word for word in SBATCH.words if names(word)[0] not in _FOR_SCRIPTS)
_FLAGS = Flags(
    f"{_OF_SBATCH} I|immediate? K|kill-command? bell no-bell no-shell",
    REFUSED | {"jobtrail does not forward X11": "x11?", "give it to srun": OF_CONTAINERS},
)
_IGNORE_SIGNALS = "trap '' HUP INT QUIT USR1 USR2"  # `scancel --signal` is for the steps
_TELL_AND_HOLD = "/bin/sh", "-c", rf"{_IGNORE_SIGNALS}; env -0; printf '\0'; exec cat"
_HOLD = "/bin/sh", "-c", f"{_IGNORE_SIGNALS}; exec sleep infinity"
_OF_A_TASK = (
    "SLURMD_", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_GTIDS", "SLURM_JOB_GPUS", "SLURM_LOCALID",
    "SLURM_NODEID", "SLURM_PRIO_PROCESS", "SLURM_PROCID", "SLURM_TOPOLOGY",
)  # fmt: skip
_HARMLESS_ENDS = (-signal.SIGHUP, -signal.SIGINT, -signal.SIGQUIT, -signal.SIGKILL)  # to Slurm's exit code
_FIRST_LOOK_S, _LOOK_S = 0.02, 0.5


def main(arguments: list[str]) -> int:
    typed = Arguments("salloc", _FLAGS, arguments, anywhere=False)
    options = Options("salloc", inputs.options(_FLAGS, inputs.SALLOC), [Option(*each) for each in typed.given])
    if typed.others[:1] == [":"]:
        raise Invalid(HETEROGENEOUS)
    has_no_shell = "no-shell" in options
    if has_no_shell and typed.others:
        raise Invalid("--no-shell does not go with a command")
    argv, name = (_HOLD, "no-shell") if has_no_shell else (_TELL_AND_HOLD, "interactive")
    environment.forget_outer_job()
    # Each step brings its caller's environment, in which a variable may have been unset since.
    draft = draft_file(allocation.job_for(options, argv, name)._replace(inherit_env=False))
    console = _Allocation(options, draft)
    command = typed.others or [os.environ.get("SHELL") or "/bin/sh"]
    work = console.leave_running if has_no_shell else partial(console.lend_to, command)
    return console.exit_code(lambda: console.serve(work))


class _Allocation(Waiting):
    """The job's output is its environment, and the end of its input releases it."""

    def __init__(self, options: Options, draft: Draft) -> None:
        super().__init__("salloc", options)
        self._draft = draft
        self._rings = "bell" in options and "no-bell" not in options and os.isatty(1)
        usual = signal.SIGHUP if os.isatty(0) else signal.SIGTERM
        self._kill_signal = options.parsed("kill-command", lambda text: values.signal_number(text) if text else usual)
        self._is_released = threading.Event()
        self.read = self._await_release

    async def leave_running(self, link: Link) -> Ending:
        submission = await Submitter(link).submit(self._draft)
        self.job, selector = submission.id, Selector((str(submission.id),))
        for note in submission.notes:
            self.note(note)
        try:
            pause_s = _FIRST_LOOK_S
            while not (run := (await jobs.find(link, selector))[0].run).started_us:
                if run.state in FINAL_STATES or any(hold.kind == "system" for hold in run.holds):
                    raise Error(f"job {run.jobs} is {run.state}: {run.reason}")
                if run.state != "running" and pause_s == _LOOK_S:
                    self.waits(run)
                await asyncio.sleep(pause_s := min(2 * pause_s, _LOOK_S))
        except BaseException:
            with suppress(Error):
                await link.send(Remove(selector, reason="salloc gave it up"))
            raise
        self.has_been_allocated()
        self._say_granted(hosts.shown(run.nodes or [run.node or ""]))
        return Ending(str(run.jobs), 0)

    async def lend_to(self, command: Sequence[str], link: Link) -> Ending:
        """For as long as the command runs, which may outlast the job."""
        loop, told = asyncio.get_running_loop(), bytearray()
        is_told = loop.create_future()

        def hear(chunk: bytes) -> None:
            told.extend(chunk)
            if told.endswith(b"\0\0"):
                loop.call_soon_threadsafe(is_told.set_result, None)

        self.writers[Kind.OUTPUT] = hear
        holding = asyncio.create_task(self.run(link, self._draft))
        try:
            await asyncio.wait((holding, is_told), return_when=asyncio.FIRST_COMPLETED)
            if not is_told.done():
                raise Error(holding.result().reason or f"job {self.job} has ended")
            variables = _variables(bytes(told))
            self._say_granted(variables["SLURM_JOB_NODELIST"])
            code = await self._run_command(command, variables, holding)
            if not holding.done():
                self.say(f"Relinquishing job allocation {self.job}")
                self._is_released.set()
                await asyncio.wait([holding])
            return Ending(str(self.job), code)
        finally:
            holding.cancel()
            await asyncio.gather(holding, return_exceptions=True)

    async def _run_command(
        self, argv: Sequence[str], variables: dict[str, str], holding: "asyncio.Task[Ending]"
    ) -> int:
        loop, folder = asyncio.get_running_loop(), self._draft.command.spec.cwd
        with _terminal_kept():
            try:
                command = await asyncio.create_subprocess_exec(
                    *allocation.found(argv, folder), cwd=folder, env=variables | {"PWD": folder}
                )
            except OSError as error:
                self.error(f'Unable to run command "{argv[0]}": {error.strerror}')
                return 1
            for number in PASSED_ON:
                loop.add_signal_handler(number, _on_signal, command, number)
            ending = asyncio.create_task(command.wait())
            await asyncio.wait((holding, ending), return_when=asyncio.FIRST_COMPLETED)
            if holding.done():
                why = holding.exception() or holding.result().reason
                self.say(f"Job allocation {self.job} has been revoked{f': {why}' if why else '.'}")
                if self._kill_signal and command.returncode is None:
                    command.send_signal(self._kill_signal)
            code = await ending
        return code if code >= 0 else int(code not in _HARMLESS_ENDS)

    def _say_granted(self, nodes: str) -> None:
        if self._rings:
            os.write(1, b"\a")
        self.say(f"Granted job allocation {self.job}")
        self.say(f"Nodes {nodes} are ready for job")

    def _await_release(self) -> bytes:
        self._is_released.wait()
        return b""


def _variables(listing: bytes) -> dict[str, str]:
    """Ours, with those of the job. Without JOBTRAIL_JOB_ID, an `srun` knows that it is outside."""
    pairs = (os.fsdecode(entry).partition("=") for entry in listing.split(b"\0"))
    of_job = {name: text for name, _, text in pairs if outer_job.is_of_slurm(name) and not name.startswith(_OF_A_TASK)}
    dropped = outer_job.variables(os.environ) | SET_BY_THE_WORKER
    return {name: text for name, text in os.environ.items() if name and name not in dropped} | of_job


def _on_signal(command: asyncio.subprocess.Process, number: int) -> None:
    """Those of the terminal have reached the command by themselves."""
    if number in (signal.SIGTERM, signal.SIGHUP) and command.returncode is None:
        command.send_signal(number)
        if os.isatty(0):  # an interactive shell ignores TERM
            command.send_signal(signal.SIGHUP)


@contextmanager
def _terminal_kept() -> Iterator[None]:
    """A shell that is killed neither hands the terminal back nor restores its modes."""
    modes = None
    with suppress(OSError, termios.error):
        modes = termios.tcgetattr(0) if os.tcgetpgrp(0) == os.getpgrp() else None
    try:
        yield
    finally:
        if modes:
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            with suppress(OSError, termios.error):  # the terminal has gone
                os.tcsetpgrp(0, os.getpgrp())
                termios.tcsetattr(0, termios.TCSADRAIN, modes)
