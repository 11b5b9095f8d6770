"""A site on six machines: three servers with TLS, a head with the services, a login machine and a node.

Each is a network namespace. They share a private /etc, which has the site's file and its Unix accounts.
"""

import ctypes
import os
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from jobtrail.events.profile import SITE_FILE
from tests.mpi.network import hosts, inside
from tests.support.cluster import Cluster, certify
from tests.support.munge import munged
from tests.support.waiting import wait_until

ACCOUNTS = {"ana": (61001, 61000), "bo": (61002, 61000), "guest": (61004, 61004)}
"""The uid and gid of each. 61000 is the group `research`."""
KEY = b"k" * 64

_CLONE_NEWNS = 0x20000


class Site(Cluster):
    """The test itself runs on the head."""

    def __init__(self, folder, namespaces, stack):
        super().__init__(folder)
        *self._buses, _, self.login, self.node = namespaces
        self.folder, self.hosts = folder, [f"10.77.0.{number}" for number in (1, 2, 3)]
        self.tls = certify(folder / "tls", *self.hosts)
        self.env["JOBTRAIL_MUNGE_SOCKET"] = str(folder / "head")
        self._daemons = {name: stack.enter_context(ExitStack()) for name in ("head", "others")}
        for name in self._daemons:
            self._start_munged(name)

    def start_server(self, number):
        with inside(self._buses[number - 1]):
            super().start_server(number)

    def start_part(self, name, profile, *args):
        """With a home of its own, and none of the deployment's files but its profile."""
        env = {"JOBTRAIL_HOME": str(self.folder / f"{name}-home"), "JOBTRAIL_PROFILE": str(self.home / profile)}
        return self.start(*args, env=env)

    def start_node(self):
        with inside(self.node):
            return self.start_part("n1", "enrolled/n1.json", "worker", "--name", "n1", "--cpus", 2)

    def typed_by(self, account, line, **settings):
        """Runs a line on the login machine, as an account with an empty home and only `settings` in its environment."""
        (uid, gid), home = ACCOUNTS[account], self.folder / "homes" / account
        env = {"HOME": str(home), "PATH": f"{self.folder}/bin:{Path(sys.executable).parent}:{os.defpath}"}
        ids = {"user": uid, "group": gid, "extra_groups": []}
        with inside(self.login):
            return subprocess.run(
                ["sh", "-c", line],
                cwd=home,
                env=env | {"JOBTRAIL_WARM": "0"} | settings,
                **ids,
                capture_output=True,
                text=True,
                timeout=100,
            )

    @contextmanager
    def without_munged(self, name):
        self._daemons[name].close()
        try:
            yield
        finally:
            self._start_munged(name)

    def _start_munged(self, name):
        self._daemons[name].enter_context(munged(self.folder / name, KEY))


@contextmanager
def private_etc(folder):
    """What is written to /etc in the block stays in memory, and in a mount namespace of this thread's own."""
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0, "this needs root"
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    (layers := folder / "layers").mkdir()
    subprocess.run(["mount", "--types", "tmpfs", "none", layers], check=True)
    for name in ("upper", "work"):
        (layers / name).mkdir()
    options = f"lowerdir=/etc,upperdir={layers}/upper,workdir={layers}/work"
    subprocess.run(["mount", "--types", "overlay", "--options", options, "none", "/etc"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", "/etc", layers], check=True)


def share_python():
    """In this namespace, lets every account run this Python and checkout, if they are in a private folder like /root.

    An empty folder takes the private one's place, and gets only those back.
    """
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    descriptors = {path: os.open(path, os.O_PATH) for path in sorted(needed)}
    for path, descriptor in descriptors.items():
        for folder in reversed(path.parents):
            if folder.exists() and not folder.stat().st_mode & stat.S_IXOTH:
                subprocess.run(["mount", "--types", "tmpfs", "--options", "mode=755", "none", folder], check=True)
        if not path.exists():
            path.mkdir(parents=True)
            bind = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{descriptor}", path]
            subprocess.run(bind, pass_fds=[descriptor], check=True)
        os.close(descriptor)


def add_accounts(homes):
    with Path("/etc/passwd").open("a") as passwd, Path("/etc/group").open("a") as groups:
        groups.write("research:x:61000:\n")
        for name, (uid, gid) in ACCOUNTS.items():
            (home := homes / name).mkdir(parents=True)
            os.chown(home, uid, gid)
            passwd.write(f"{name}:x:{uid}:{gid}::{home}:/bin/sh\n")


@pytest.fixture(scope="module")
def site():
    with ExitStack() as stack:
        (folder := Path(stack.enter_context(tempfile.TemporaryDirectory()))).chmod(0o755)
        stack.enter_context(private_etc(folder))
        share_python()
        add_accounts(folder / "homes")
        namespaces = stack.enter_context(hosts(6))
        stack.enter_context(inside(namespaces[3]))
        site = stack.enter_context(Site(folder, namespaces, stack))
        stack.callback(lambda: print(site.logs()))
        site.up("--node", "n1")
        site.controller = site.start_part("controller", "bus/controller.json", "serve", "controller")
        site.start_part("projector", "bus/projector.json", "serve", "projector")
        site.worker = site.start_node()
        SITE_FILE.parent.mkdir(exist_ok=True)
        site.run("user", "site-file", "--out", SITE_FILE, "--munge-socket", folder / "others", "--force")
        site.run("shims", folder / "bin")
        with site.connect_sync() as client:
            wait_until(client.nodes, 60)
            (policy := site.work / "policy.toml").write_text('munge_users = ["@research"]\n')
            site.run("config", "apply", policy)
        yield site
