"""What a Windows machine is, what its worker can do, and what it gives every job."""

import asyncio
import getpass
import os
import platform
import signal
import sys
from collections.abc import Callable
from pathlib import Path

assert sys.platform == "win32"

from jobtrail.events.nodes import Controls
from jobtrail.events.spec import ProcessLimit
from jobtrail.events.versions import STAGING
from jobtrail.services.worker.account import Account

ABILITIES: tuple[str, ...] = ("checkpoints", STAGING, "transfer")
CONTROLS: Controls = {}
HAS_UVLOOP = False
SCRATCH_VARIABLES: tuple[str, ...] = ("TMPDIR", "TEMP", "TMP")

_HTCONDOR_ARCH = {"AMD64": "X86_64", "x86": "INTEL", "ARM64": "aarch64"}
_OF_THE_NODE = (
    "ALLUSERSPROFILE", "APPDATA", "COMMONPROGRAMFILES", "COMMONPROGRAMFILES(X86)", "COMMONPROGRAMW6432",
    "COMPUTERNAME", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "NUMBER_OF_PROCESSORS", "OS", "PATHEXT",
    "PROCESSOR_ARCHITECTURE", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "PUBLIC",
    "SYSTEMDRIVE", "SYSTEMROOT", "USERDOMAIN", "USERNAME", "USERPROFILE", "WINDIR",
)  # fmt: skip


def attributes() -> dict[str, str | int]:
    """Under HTCondor's names and spellings, so that requirements written for it carry over."""
    major, minor = sys.getwindowsversion()[:2]
    version = 100 * major + minor
    return {
        "Arch": _HTCONDOR_ARCH.get(platform.machine(), platform.machine()),
        "OpSys": "WINDOWS",
        "KernelVersion": platform.version(),
        "OpSysName": f"Windows{platform.release()}",
        "OpSysLongName": f"Windows {platform.release()}",
        "OpSysMajorVer": version,
        "OpSysVer": version,
        "OpSysAndVer": f"WINDOWS{version}",
    }


def usable_cpus() -> int:
    return os.cpu_count() or 1


def own_account() -> Account:
    """Windows has no numbers for it, and no login shell."""
    return Account(getpass.getuser(), str(Path.home()), uid=-1, gid=-1, shell="")


def can_switch() -> bool:
    return False


def account_named(name: str) -> Account:
    raise KeyError(name)


def usual_variables(account: Account) -> dict[str, str]:
    """What a job has unless its submitter says otherwise."""
    return {"PATH": os.environ.get("PATH", "")}


def inherited(submitted: dict[str, str]) -> dict[str, str]:
    """The submitter's variables, but for paths of Linux and for those that describe this machine and its account."""
    foreign = [name for name in ("PATH", "HOME", "SHELL") if submitted.get(name, "").startswith("/")]
    kept = {name: value for name, value in submitted.items() if name not in foreign}
    return kept | {name: os.environ[name] for name in _OF_THE_NODE if name in os.environ}


def on_shutdown(callback: Callable[[], None]) -> None:
    """Has the running loop call it on Ctrl-C and Ctrl-Break."""
    loop = asyncio.get_running_loop()
    # A full socket wakes the loop as well, so that is worth no traceback.
    signal.set_wakeup_fd(signal.set_wakeup_fd(-1), warn_on_full_buffer=False)
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))


# What follows has no counterpart on Windows.


def on_handover(callback: Callable[[], None]) -> None:
    pass


def bindable_cores() -> set[int]:
    return set()


def claim_cgroups() -> None:
    return None


def find_container_runtime() -> None:
    return None


class SoftLimits:
    def grant(self, asked: dict[ProcessLimit, int]) -> tuple[tuple[tuple[int, int], ...], dict[ProcessLimit, int]]:
        return (), {}


def inherit_orphans() -> None:
    pass


def reap_orphans() -> None:
    pass
