"""`condor_version`. It gives the version of HTCondor whose submit files we read, with ours as the build."""

import platform
import time
from contextlib import suppress
from pathlib import Path

from jobtrail.compat.htcondor.options import Options
from jobtrail.events.errors import Invalid
from jobtrail.events.versions import VERSION
from jobtrail.jobfiles.htcondor.statements import HTCONDOR_VERSION
from jobtrail.terminal import output


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_version [OPTIONS]", ("a|rch", "o|psys", "s|yscall"))
    if options.words:
        raise Invalid(f"{options.words[0][:80]!r} is not an option")
    parts = {"arch": _arch(), "opsys": _system()}
    output.say(*[text for name, text in parts.items() if name in options] or lines())
    return 0


def lines() -> list[str]:
    installed = time.strftime("%Y-%m-%d", time.gmtime(Path(__file__).stat().st_mtime))
    return [
        f"$CondorVersion: {'.'.join(map(str, HTCONDOR_VERSION))} {installed} PackageID: jobtrail-{VERSION} $",
        f"$CondorPlatform: {_arch()}-{_system()} $",
    ]


def _arch() -> str:
    return platform.machine().replace("x86_64", "X86_64")


def _system() -> str:
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        return "_".join(filter(None, (release["ID"].title(), release.get("VERSION_ID"))))
    return "Linux"
