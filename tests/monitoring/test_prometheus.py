"""A deployed pool that is harmed step by step, as `status` on an admin's machine and a real Prometheus see it."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
import yaml

from jobtrail.services.admin.bus import registry
from tests.support.cluster import Cluster, certify
from tests.support.pool import JOBTRAIL
from tests.support.waiting import wait_until

SHIPPED = Path(__file__).parents[2] / "compose" / "prometheus"
TOKEN = "a-token-for-the-test"
PATIENCE_S = 90


class Site(Cluster):
    """Three servers whose certificate has a day left, two controllers, two projectors, the dashboard and Prometheus."""

    def __init__(self, folder):
        super().__init__(folder)
        self.folder = self.work.parent
        self.tls = certify(self.folder / "tls", *self.hosts, not_after=datetime.now(UTC) + timedelta(days=1))
        self.addresses = [f"tls://{host}:4222" for host in self.hosts]
        self.web, self.prometheus = (f"{self.hosts[0]}:{registry.free_port(self.hosts[0])}" for _ in range(2))
        self.parts = {}

    def start_server(self, number):
        self.servers[number] = self.spawn(f"bus{number}", [*JOBTRAIL, "serve", "bus"], self.server_folder(number))

    def start_server_apart(self, number):
        """Its routes are on a port that its peers do not know, and lead only to itself."""
        file, host = self.server_folder(number) / registry.CONFIG_FILE, self.hosts[number - 1]
        config, route = json.loads(file.read_text()), f"{host}:{registry.free_port(host)}"
        config["cluster"] |= {"listen": route, "advertise": route, "routes": [f"nats://{route}"]}
        file.write_text(json.dumps(config))
        self.start_server(number)

    def server_folder(self, number):
        return self.home / "servers" / str(number)

    def stop_server(self, number):
        self.servers[number].terminate()
        self.servers[number].wait()

    def elsewhere(self, name, profile):
        """The environment of another machine, which has only that profile."""
        return {"JOBTRAIL_HOME": str(self.folder / name), "JOBTRAIL_PROFILE": str(self.home / profile)}

    def start_all(self):
        self.start_prometheus()  # first, as it takes 5 s to find its targets
        self.up("--node", "n[1-2]")
        for name in ("controller1", "projector1", "controller2", "projector2"):
            self.parts[name] = self.start("serve", name[:-1], env=self.elsewhere(name, f"bus/{name[:-1]}.json"))
        host, port = self.web.split(":")
        env = self.elsewhere("web", "bus/probe.json") | {"JOBTRAIL_WEB_TOKEN": TOKEN}
        self.start("web", "--host", host, "--port", port, env=env)

    def start_prometheus(self):
        folder = shutil.copytree(SHIPPED, self.folder / "prometheus")
        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "3s", "evaluation_interval": "1s"}
        config["scrape_configs"][0]["static_configs"] = [{"targets": [self.web]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "jobtrail-token").write_text(TOKEN)
        options = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={self.prometheus}"
        self.spawn("prometheus", ["prometheus", *options], folder)

    def query(self, expression, label="__name__"):
        """Prometheus's values, by that label."""
        try:
            with urlopen(f"http://{self.prometheus}/api/v1/query?{urlencode({'query': expression})}") as reply:
                found = json.load(reply)["data"]["result"]
        except OSError as error:  # it is still starting
            getattr(error, "close", lambda: None)()
            return {}
        return {each["metric"].get(label): float(each["value"][1]) for each in found}

    def metrics(self):
        with urlopen(Request(f"http://{self.web}/metrics", headers={"Authorization": f"Bearer {TOKEN}"})) as reply:
            return reply.read().decode()

    def status(self, *options):
        return self.run("status", *options, env=self.elsewhere("admin", "profile.json"), check=False)

    def problems(self, code):
        found = json.loads(self.status("--json").stdout or "{}").get("problems", [])
        return [problem for problem in found if problem["code"] == code]

    def await_alert(self, name, label):
        """The values of that label for which it is pending or firing."""
        return set(wait_until(lambda: self.query(f'ALERTS{{alertname="{name}"}}', label), PATIENCE_S))

    def close(self):
        for server in self.servers.values():  # a kill would leave nats-server behind
            server.terminate()
        for server in self.servers.values():
            server.wait()
        super().close()


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory() as folder, Site(folder) as site:
        for shared in (site.folder, site.work):  # for a job of another account
            shared.chmod(0o1777)
        site.start_all()
        whole = {"controller": 2, "projector": 2}
        wait_until(lambda: site.query("jobtrail_services_expected", "service") == whole, PATIENCE_S)
        yield site


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], cwd=SHIPPED, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_their_own_tests():
    promtool("test", "rules", "jobtrail-alerts.test.yml")


def test_the_figures_are_well_formed_and_are_all_that_the_rules_and_the_manual_name(site):
    promtool("check", "metrics", input=(text := site.metrics()))
    served = set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"\bjobtrail_\w+", (SHIPPED / "jobtrail-alerts.yml").read_text())) <= served
    manual = (SHIPPED.parents[1] / "docs" / "monitoring.md").read_text()
    assert [name for name in served if f"`{name}`" not in manual] == []


def test_each_disk_and_stream_is_measured(site):
    wait_until(lambda: set(site.query('jobtrail_disk_free_bytes{part="bus"}', "host")) == set(site.addresses))
    size = shutil.disk_usage(site.folder).total
    assert site.query("jobtrail_disk_size_bytes", "part") == dict.fromkeys(("bus", "controller", "projector"), size)
    sizes = partial(site.query, "jobtrail_stream_bytes", "stream")
    streams = wait_until(lambda: (found := sizes()).get("log") and len(found) == 3 and found, PATIENCE_S)
    assert streams["log"] > streams["files"] == 0


def test_certificates_near_their_end_are_named(site):
    assert site.await_alert("JobtrailCertificateExpiresNow", "name") == set(site.addresses)
    assert set(site.query("jobtrail_certificate_expiry_timestamp_seconds", "kind")) == {"server", "authority"}
    done = site.status("--strict")
    assert (done.returncode, done.stderr.count("warning: the certificate of the bus's server")) == (1, 3)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_node_without_its_accounts_says_so_and_recovers(site):
    site.add_user(founder := site.rows("user", "list")[0]["name"], "--admin", "--unix-user", "nobody")
    passwd, everybody = site.folder / "passwd", Path("/etc/passwd").read_text()
    passwd.write_text(re.sub(r"(?m)^nobody:.*\n", "", everybody))
    (nsswitch := site.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\n")
    script = f'mount --bind {passwd} /etc/passwd && mount --bind {nsswitch} /etc/nsswitch.conf && exec "$@"'
    for node, launcher in (("n1", ["unshare", "--mount", "sh", "-c", script, "sh"]), ("n2", [])):
        argv = [*launcher, *JOBTRAIL, "worker", "--name", node, "--cpus", "1", "--memory", "1G"]
        site.spawn(node, argv, site.work, site.elsewhere(node, f"enrolled/{node}.json"))

    with site.connect_sync() as client:
        wait_until(lambda: len(client.nodes()) == 2, PATIENCE_S)
        jobs = client.submit(["sleep", "600"], count=2, memory="256M", cwd=site.work, output="/dev/null").id
        wait_until(lambda: client.nodes("n1")[0].lacks_accounts_of == [founder])
        assert f"no Unix account for {founder}" in site.run("node", "list").stdout
        [waiting] = wait_until(lambda: client.show(jobs, state="pending"))
        wait_until(lambda: "n1 has room, but cannot find the Unix account nobody" in client.why(waiting.id).summary)
        assert site.await_alert("JobtrailNodesLackAccounts", "job") == {"jobtrail"}
        assert [each["nodes"] for each in site.problems("accounts_missing")] == [["n1"]]
        assert site.query('{__name__=~"jobtrail_(memory.*|gpus)"}') == {
            "jobtrail_memory_bytes": 2**31,
            "jobtrail_memory_used_bytes": 2**28,
            "jobtrail_gpus": 0,
        }
        assert site.query("jobtrail_longest_wait_seconds > 0 and jobtrail_mean_wait_seconds >= 0")

        passwd.write_text(everybody)
        wait_until(lambda: client.nodes("n1")[0].reason == "")
        client.submit(["true"], cwd=site.work, output="/dev/null")
        wait_until(lambda: client.history(node="n1", type="started"))
        client.remove(jobs)
    assert site.run("verify").returncode == 0


def test_a_server_that_is_down_or_cut_off_and_missing_spares_are_named(site):
    for part in ("controller1", "projector2"):
        site.parts[part].kill()
    site.stop_server(3)
    [down] = wait_until(lambda: site.problems("bus_server_down"), PATIENCE_S)
    assert down["server"] == site.addresses[2]

    site.start_server_apart(3)
    cut_off = 'jobtrail_bus_server{state="cut_off"} == 1'
    wait_until(lambda: list(site.query(cut_off, "server")) == site.addresses[2:], PATIENCE_S)
    assert site.addresses[2] in site.await_alert("JobtrailBusServerAiling", "server")
    both = {"controller", "projector"}
    wait_until(lambda: site.await_alert("JobtrailServiceMissing", "service") == both, PATIENCE_S)

    done = site.status()
    assert done.returncode == 0, done.stderr
    for words in (f"{site.addresses[2]} is cut off", "a standby is gone", "a projector is gone"):
        assert words in done.stderr


def test_a_bus_with_no_majority_is_named(site):
    site.stop_server(3)
    site.stop_server(2)
    wait_until(lambda: site.problems("bus_no_majority"), PATIENCE_S)
    text = site.metrics()
    assert "jobtrail_up 0.0" in text and 'jobtrail_problems{code="bus_no_majority"} 1.0' in text
