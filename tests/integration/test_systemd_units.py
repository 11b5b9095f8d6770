"""compose/systemd/, read but not run. `make test-kernel` runs them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jobtrail.program import main
from jobtrail.services.admin.local.parts import HALTED

UNITS = {unit.stem: unit.read_text() for unit in (Path(__file__).parents[2] / "compose/systemd").glob("*.service")}

# What the units may use. Add only what the manual of systemd 247, Debian 11's, has.
SPECIFIERS = {"%l"}
SETTINGS = {
    *("Description", "Wants", "Requires", "After", "WantedBy", "StopWhenUnneeded", "StartLimitIntervalSec"),
    *("Type", "ExecStart", "ExecReload", "WorkingDirectory", "Environment", "EnvironmentFile", "LoadCredential"),
    *("User", "DynamicUser", "StateDirectory", "StateDirectoryMode", "SyslogIdentifier"),
    *("NoNewPrivileges", "ProtectSystem", "ProtectHome", "PrivateTmp", "Delegate"),
    *("LimitNOFILE", "LimitMEMLOCK", "LimitSTACK", "TasksMax"),
    *("Restart", "RestartSec", "RestartPreventExitStatus", "OOMPolicy", "KillMode", "TimeoutStopSec"),
    *("RestartKillSignal", "RequiresMountsFor"),
}


def settings(unit):
    return dict(re.findall(r"^(\w+)=(.*)", UNITS[unit], re.M))


@pytest.mark.parametrize("unit", sorted(UNITS))
def test_a_unit_needs_no_systemd_newer_than_247(unit):
    assert settings(unit).keys() <= SETTINGS
    assert set(re.findall("%.", " ".join(settings(unit).values()))) <= SPECIFIERS


@pytest.mark.parametrize("unit", ["jobtrail-bus", "jobtrail-controller", "jobtrail-projector", "jobtrail-notifier"])
def test_a_part_that_can_find_the_log_damaged_is_restarted_unless_it_has_halted(unit):
    assert (settings(unit)["Restart"], settings(unit)["RestartPreventExitStatus"]) == ("always", str(HALTED))


@pytest.mark.parametrize("unit", ["jobtrail-controller", "jobtrail-projector", "jobtrail-notifier"])
def test_a_service_that_halts_without_the_archive_starts_after_shared_file_systems(unit):
    assert "remote-fs.target" in settings(unit)["After"].split()


@pytest.mark.parametrize(
    "unit", [f"jobtrail-{part}" for part in ("controller", "projector", "notifier", "web", "archiver")]
)
def test_a_service_is_told_where_its_credential_is(unit):
    name = settings(unit)["LoadCredential"].partition(":")[0]
    launcher = settings(unit)["ExecStart"].partition("/opt/")[0].replace("${CREDENTIALS_DIRECTORY}", "/run/keys")
    told = subprocess.check_output([*launcher.split(), "printenv", "JOBTRAIL_PROFILE"], text=True)
    assert told == f"/run/keys/{name}\n"


@pytest.mark.parametrize("part", ["bus", "controller", "projector", "notifier", "web", "worker", "archiver"])
def test_jobtrail_accepts_the_command(part):
    line = settings(f"jobtrail-{part}")["ExecStart"].partition("/opt/jobtrail/bin/jobtrail ")[2]
    command, *arguments = line.replace("%l", "n1").split()
    context = main.get_command(None, command).make_context(command, arguments)
    assert context.params.get("service", command) == part


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    for name, text in UNITS.items():
        installed = re.sub(r"/opt/jobtrail/bin/(\S+)", lambda it: f'"{Path(sys.executable).with_name(it[1])}"', text)
        (tmp_path / f"{name}.service").write_text(installed)
    units = sorted(tmp_path.iterdir())
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    complaints = [line for line in done.stderr.splitlines() if "jobtrail-" in line]
    assert (len(units), done.returncode, complaints) == (8, 0, [])
