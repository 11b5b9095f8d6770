"""A pool under the project's systemd units, and one user's jobs in it."""

import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import jobtrail
from jobtrail.events.errors import Unreachable
from tests.kernel import cards
from tests.kernel.guest import PATIENCE_S, shell, unit_property, wait_until

JOBTRAIL = "/opt/jobtrail/bin/jobtrail"
ADMIN = f"JOBTRAIL_HOME=/root/pool {JOBTRAIL}"
ADMIN_PROFILE = Path("/root/pool/profile.json")
OWNER = "ana"
HOME = Path("/home/ana")
PROFILE = HOME / "ana.json"
PROCESSES_PER_CPU = 20
WEB_TOKEN = "kernel-tests"

_DROP_IN = Path("/etc/systemd/system/jobtrail-worker.service.d/options.conf")


def install():
    """Follows docs/operations.md."""
    shell(f"""
        useradd --system jobtrail
        useradd --create-home {OWNER}
        cp compose/systemd/*.service /etc/systemd/system/
        cd /root
        {JOBTRAIL} deploy pool --server 127.0.0.1 --node n1

        cp -r pool/servers/1 /var/lib/jobtrail-bus
        chown -R jobtrail: /var/lib/jobtrail-bus
        mkdir /etc/jobtrail
        cp pool/bus/controller.json pool/bus/projector.json pool/bus/probe.json /etc/jobtrail/
        cp pool/enrolled/n1.json /etc/jobtrail/node.json
        echo JOBTRAIL_WEB_TOKEN={WEB_TOKEN} >/etc/jobtrail/web.env
    """)
    cards.install()
    give_worker_options()
    shell("systemctl enable --now jobtrail-bus")
    shell(f"{JOBTRAIL} deploy /root/pool --create-streams")
    shell("systemctl enable --now jobtrail-controller jobtrail-projector jobtrail-worker jobtrail-web")
    # On a busy host they take longer to start than the command line waits.
    wait_until(_has_a_node)
    shell(f"{ADMIN} user add {OWNER} --out {PROFILE}")


def _has_a_node():
    with suppress(Unreachable), jobtrail.connect_sync(ADMIN_PROFILE, timeout=PATIENCE_S) as admin:
        return admin.nodes()


def give_worker_options(options=""):
    """For its next start. The rest of its command is the unit's own."""
    unit = Path("compose/systemd/jobtrail-worker.service").read_text()
    [command] = [line for line in unit.splitlines() if line.startswith("ExecStart=")]
    _DROP_IN.parent.mkdir(exist_ok=True)
    _DROP_IN.write_text(f"[Service]\nExecStart=\n{command} --processes-per-cpu {PROCESSES_PER_CPU} {options}\n")
    shell("systemctl daemon-reload")


def worker_pid():
    return int(unit_property("worker", "MainPID"))


class Job:
    """It has a folder of its own, in which it writes to `out`."""

    _numbers = itertools.count(1)

    def __init__(self, pool, script, **options):
        self._pool = pool
        self.folder = HOME / f"job-{next(self._numbers)}"
        self.folder.mkdir()
        shutil.chown(self.folder, OWNER)
        options = {"cwd": str(self.folder), "output": "out", **options}
        self.id = pool.submit(["bash", "-c", script], **options).id

    def row(self):
        [row] = self._pool.show(self.id)
        return row

    def ended(self):
        """Its row, once it is final or held."""
        self._pool.wait(self.id, timeout=PATIENCE_S)
        return self.row()

    def output(self):
        """Once it has completed."""
        row = self.ended()
        text = (self.folder / "out").read_text().strip()
        assert row.state == "completed", f"{row.reason}\n{text}"
        return text

    def said(self, name):
        """The line that it writes to the file of this name, once it is whole."""
        file = self.folder / name
        wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
        return file.read_text().strip()
