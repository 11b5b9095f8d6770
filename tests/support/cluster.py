"""A deployed pool on three real nats-servers, over TLS. Each has a loopback address of its own, as a machine would."""

import random
import subprocess

import trustme

from jobtrail.services.admin.bus import nats_server
from tests.support.pool import LocalPool

# On several threads, a race in the start of nats-server 2.10.27 now and then leaves it unable to vote or replicate.
SERVER_ENV = {"GOMAXPROCS": "1"}


def loopback_addresses(count):
    """Drawn from millions, so that tests side by side can all use the usual ports."""
    draw = random.SystemRandom()
    return [f"127.{draw.randrange(1, 255)}.{draw.randrange(256)}.{draw.randrange(1, 255)}" for _ in range(count)]


def certify(folder, *hosts, authority=None, **settings):
    """Write cert.pem, key.pem and ca.pem, and give the options that name them."""
    folder.mkdir(parents=True, exist_ok=True)
    authority = authority or trustme.CA()
    issued = authority.issue_cert(*hosts, **settings)
    files = {"cert": issued.cert_chain_pems[0], "key": issued.private_key_pem, "ca": authority.cert_pem}
    options = []
    for name, pem in files.items():
        pem.write_to_path(folder / f"{name}.pem")
        options += [f"--tls-{name}", str(folder / f"{name}.pem")]
    return options


class Cluster(LocalPool):
    """`home` is the folder that `deploy` writes. `up()` gives a bus with its streams, and `serve` adds the services."""

    def __init__(self, folder, size=3):
        super().__init__(folder)
        self.hosts = loopback_addresses(size)
        self.servers = {}
        self.tls = certify(self.work.parent / "tls", *self.hosts)

    def deploy(self, *options):
        return self.run("deploy", self.home, *(f"--server={host}" for host in self.hosts), *self.tls, *options)

    def up(self, *options):
        self.deploy(*options)
        for number in range(1, len(self.hosts) + 1):
            self.start_server(number)
        self.run("deploy", self.home, "--create-streams")
        return self

    def start_server(self, number):
        argv = [nats_server.find().path, "--config", "nats.conf"]
        self.servers[number] = self.spawn(f"bus{number}", argv, self.home / "servers" / str(number))

    def serve(self, *services):
        return [self.start("serve", service) for service in services]

    def spawn(self, name, argv, cwd, env=None):
        """Run any program until teardown. Its output goes to the file at `.log`."""
        path = self.work.parent / f"{name}.log"
        with path.open("ab") as log:
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=self.env | SERVER_ENV | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        process.log = path
        self._started.append(process)
        return process

    def close(self):
        for process in reversed(self._started):  # a worker needs the rest to stop cleanly
            if "worker" in process.args and process.poll() is None:
                process.terminate()
                process.wait(30)
            process.kill()
        super().close()

    def logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()[-4000:]}" for log in sorted(self.work.parent.glob("*.log")))
