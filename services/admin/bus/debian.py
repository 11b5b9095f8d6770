"""Unpacks a package of Debian 13 into a folder, without root and without a change to the system.

apt does the work, with the system's own mirror, proxy and keyring but a state of its own. The set-up runs this file
as a script before there is a virtual environment, so it imports the standard library only.
"""

import platform
import subprocess
import sys
import tempfile
from pathlib import Path

_SUITE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

# The system's hooks would act on the system's state.
_PRIVATE_APT = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Default-Release;
Dir::Etc::sourcelist "{state}/sources.list";
Dir::Etc::sourceparts "-";
Dir::Etc::preferences "-";
Dir::Etc::preferencesparts "-";
Dir::State::lists "{state}/lists";
Dir::State::status "/dev/null";
Dir::Cache "{state}/cache";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Update::Error-Mode "any";
"""


class Unavailable(Exception):
    """The package cannot be had on this system."""


def unpack(package: str, destination: Path) -> None:
    source = f"deb [signed-by={_KEYRING} target=Packages] {_mirror()} {_SUITE} main\n"
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        (state / "lists/partial").mkdir(parents=True)
        (state / "cache").mkdir()
        (state / "sources.list").write_text(source)
        (state / "apt.conf").write_text(_PRIVATE_APT.format(state=state))
        _run("apt-get", "-c", state / "apt.conf", "update")
        _run("apt-get", "-c", state / "apt.conf", "download", package, cwd=state)
        _run("dpkg", "-x", *state.glob("*.deb"), destination)


def _mirror() -> str:
    system = platform.freedesktop_os_release() if sys.platform == "linux" else {}
    if system.get("ID") != "debian":
        raise Unavailable("this system is not Debian")
    targets = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)")
    own_suites = {system.get("VERSION_CODENAME"), "oldstable", "stable", "testing", "unstable", "sid"}
    # Vendors name their suites after Debian's too, but it is Debian's archive that ends in /debian.
    mirrors = [
        words[2]
        for words in map(str.split, targets.splitlines())
        if len(words) == 3 and words[0] in own_suites and words[1] == "main"
    ]
    if not mirrors:
        raise Unavailable("apt's sources name no Debian mirror")
    return max(mirrors, key=lambda uri: uri.rstrip("/").endswith("/debian"))


def _run(*argv: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{argv[0]} failed:\n{done.stderr.strip()}")
    return done.stdout


if __name__ == "__main__":
    try:
        unpack(sys.argv[1], Path(sys.argv[2]))
    except Unavailable as error:
        sys.exit(f"cannot fetch {sys.argv[1]}: {error}")
