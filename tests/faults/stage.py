"""A pool of many machines on loopback. It starts the parts, and knows who leads and when all is well."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from bisect import bisect
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

import jobtrail
from jobtrail.events import subjects
from jobtrail.events.ids import node_actor
from jobtrail.events.transport.bus import BUS_ERRORS, connected
from jobtrail.services.admin.bus import registry, rights
from jobtrail.services.runtime.home import Home
from jobtrail.services.worker.shepherd.linux import become_subreaper
from tests.faults.clocks import Clock
from tests.faults.disks import Disk
from tests.faults.part import PATIENCE_S, Part, Stuck
from tests.faults.proxy import HOST, Wire
from tests.support.cluster import SERVER_ENV
from tests.support.processes import kill_each

LEASE_S, KILL_GRACE_S = 5, 1

_NODES = ("n1", "n2", "n3")
_JOBTRAIL = [sys.executable, "-m", "jobtrail"]
_ELECTED = re.compile(r"(\S+ \S+) \[INF\] .* new stream leader for 'LOG > (\w+)'")  # in a server's own log
_STAMP = "%Y/%m/%d %H:%M:%S.%f"
_WORKLOAD = Path(__file__).with_name("workload.py")


class Leaders(NamedTuple):
    server: Part
    controller: Part


class Stage:
    def __init__(self, folder, seed):
        self.folder, self._seed = folder, seed
        self.servers, self.controllers, self.workers, self.users, self.routes = [], [], [], [], []
        self.leaders = None
        """As of the last time that the pool was well."""
        self._parts = []
        self._said_bytes = 0
        self._answered = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        async with AsyncExitStack() as self._stack:
            become_subreaper()  # a killed worker's shepherds stay our descendants
            try:
                await self._start()
            except BaseException:
                self._end_descendants()  # before their disks are taken away
                raise
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *_):
        self._end_descendants()
        await self._stack.aclose()
        # A task of nats-py's that is reconnecting can swallow a cancel, and the loop would wait for it for ever.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=0.1)

    async def until(self, what, condition):
        """The first true value of the async `condition`."""
        deadline_s = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline_s:
            for part in self._parts:
                part.check_alive()
            try:
                async with asyncio.timeout(5):
                    if latest := await condition():
                        return latest
            except (*BUS_ERRORS, jobtrail.Unreachable) as error:
                latest = error
            await asyncio.sleep(0.1)
        raise Stuck(f"waited {PATIENCE_S} s for {what}; the last look gave {latest!r}")

    async def served(self, users, since_s):
        """The time by which each of these users had a verdict on a command that they sent after `since_s`."""

        def first_answer(user):
            answers = self._answered.get(user.name, [])
            index = bisect(answers, (since_s,))
            return answers[index][1] if index < len(answers) else None

        async def first_answers():
            self._read_answers()
            answers = [first_answer(user) for user in users]
            return all(answers) and max(answers)

        return await self.until("commands to be answered", first_answers)

    async def bus_leader(self):
        """The server that leads the log's stream, once every server has all of every stream."""

        async def leader():
            clusters = [
                (await client.jsm(timeout=0.5).stream_info(stream)).cluster for stream, client in self._streams.items()
            ]
            if all(it.leader and sum(bool(peer.current) for peer in it.replicas) == 2 for it in clusters):
                return next(server for server in self.servers if server.name == clusters[0].leader)
            return None

        return await self.until("the servers to agree", leader)

    def election_s(self, since, within_s):
        """From this Unix time until the log had a new leader or, if it needed none, the blobs had."""
        found = [each for server in self.servers for each in _ELECTED.findall(server.output())]
        for wanted in (subjects.LOG_STREAM, subjects.BLOB_STREAM):
            moments = (datetime.strptime(stamp, _STAMP).timestamp() for stamp, stream in found if stream == wanted)
            if seconds := [moment - since for moment in moments if since < moment < since + within_s]:
                return min(seconds)
        return None

    async def leading_controller(self):
        """Once the other stands by."""

        async def leader():
            writer = (await self.admin.status()).controller
            for one, other in permutations(self.controllers):
                if f"leading as {writer}" in one.output() and f"standing by while {writer}" in other.output():
                    return one
            return None

        return await self.until("one controller to lead and one to stand by", leader)

    async def well(self):
        async def nodes_are_up():
            joined = all("is in the pool" in worker.output() for worker in self.workers)
            return joined and all(node.state != "lost" for node in await self.admin.nodes())

        async def views_are_current():
            await self.admin.queue(state="running")
            return True

        since_s = time.monotonic()
        await self.bus_leader()
        await self.until("every node to be up", nodes_are_up)
        await self.served(self.users, since_s)
        await self.until("the projector to catch up", views_are_current)
        self.leaders = Leaders(await self.bus_leader(), await self.leading_controller())

    def shepherds(self, worker):
        """Those too that have outlived the process which started them."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if any(Path(word).is_relative_to(self._home(worker.name)) for word in process.cmdline()):
                    found.append(process)
        return found

    async def dismiss_users(self):
        """Each finishes the command that it has in hand."""
        for user in (*self.users, self.spooler):
            process, user.process = user.process, None
            await asyncio.to_thread(process.communicate, timeout=PATIENCE_S)
            if process.returncode:
                raise Stuck(f"{user.name} exited with {process.returncode}:\n{user.output()[-2000:]}")

    async def spool_is_empty(self):
        spool = await self._streams[subjects.SPOOL_STREAM].jsm().stream_info(subjects.SPOOL_STREAM)
        return not spool.state.messages

    async def stop_bus(self):
        """Followers learn that the last commit counts from the next heartbeat, so they are waited for."""
        for part in (*self.controllers, *self.workers):
            part.end()
        await self.bus_leader()
        for server in self.servers:
            await asyncio.to_thread(server.end, signal.SIGINT)

    async def _start(self):
        for name in ("work", "logs", "stores", "profiles", "clocks"):
            (self.folder / name).mkdir()
        os.mkfifo(self.folder / "work" / "silence")
        Clock(self.folder / "clocks" / "proof").prove()
        home = Home(self.folder / "pool")
        ports = set()
        while len(ports) < 6:
            ports.add(registry.free_port(HOST))
        servers = [f"--server={HOST}:{ports.pop()}:{ports.pop()}" for _ in range(3)]
        await asyncio.to_thread(
            subprocess.run, [*_JOBTRAIL, "shims", self.folder / "work" / "shims"], check=True, capture_output=True
        )
        await self._deploy(home, *servers, "--no-tls", "--node", ",".join(_NODES))
        self._logins = registry.load(home)
        for server, config in registry.server_folders(home, self._logins).items():
            self.servers.append(self._server(config))
            self.servers[-1].address = server
        await self._route_by_wires()
        for server in self.servers:
            server.start()

        setup = await self._stack.enter_async_context(connected(self._logins.profile(rights.SETUP_LOGIN)))
        spool = await self._stack.enter_async_context(connected(self._logins.profile(rights.SPOOL_LOGIN)))
        self._streams = {subjects.LOG_STREAM: setup, subjects.BLOB_STREAM: setup, subjects.SPOOL_STREAM: spool}
        await self._deploy(home, "--create-streams")
        for name in ("controller-a", "controller-b"):
            self.controllers.append(await self._service(name, "controller"))
        self.projector = await self._service("projector", "projector")
        self.admin = await self._stack.enter_async_context(jobtrail.connect(home.admin_profile, timeout=PATIENCE_S))
        await self.admin.apply_config({"lease": f"{LEASE_S}s", "kill_grace": f"{KILL_GRACE_S}s"})
        for node in _NODES:
            argv = [*_JOBTRAIL, "worker", "--name", node, "--cpus", "5", "--any-user"]
            self.workers.append(await self._client(node, argv, self._logins.profile(node_actor(node))))
        self.users = [await self._user(name, "commands") for name in ("user-a", "user-b", "user-c")]
        self.spooler = await self._user("spooler", "spool")
        await self.well()

    async def _deploy(self, home, *options):
        argv = [*_JOBTRAIL, "deploy", home.path, *options]
        done = await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True)
        if done.returncode:
            raise Stuck(f"deploy exited with {done.returncode}: {done.stderr}")

    def _server(self, folder):
        name = json.loads((folder / registry.CONFIG_FILE).read_text())["server_name"]
        (self.folder / "stores" / name).symlink_to(Path("..", folder.relative_to(self.folder), "store"))
        argv, env = [*_JOBTRAIL, "serve", "bus"], SERVER_ENV | {"JOBTRAIL_HOME": str(self._home(name))}
        disk = self._stack.enter_context(Disk(folder / "store"))
        server = Part(name, self.folder, argv, cwd=folder, env=env, disk=disk, is_server=True)
        server.config = folder / registry.CONFIG_FILE
        self._parts.append(server)
        return server

    async def _route_by_wires(self):
        """The one change to the configuration that `deploy` wrote."""
        nowhere = self._stack.enter_context(socket.socket())
        nowhere.bind((HOST, 0))  # and never listens, or gossip would show the servers a way round the wires
        for server in self.servers:
            config = json.loads(server.config.read_text())
            cluster = config["cluster"]
            cluster["advertise"] = f"{HOST}:{nowhere.getsockname()[1]}"
            for peer in self.servers:
                if peer is not server:
                    self.routes.append(wire := await self._wire(peer.address.route_port, server, peer))
                    old, new = f"@{HOST}:{peer.address.route_port}", f"@{HOST}:{wire.port}"
                    cluster["routes"] = [route.replace(old, new) for route in cluster["routes"]]
            server.config.write_text(json.dumps(config))

    async def _service(self, name, service):
        disk = self._stack.enter_context(Disk(self._home(name)))
        return await self._client(name, [*_JOBTRAIL, "serve", service], self._logins.service_profile(service), disk)

    async def _user(self, name, role):
        booted = time.time() - time.monotonic()
        argv = [sys.executable, "-P", str(_WORKLOAD), role, f"{name}/{self._seed}.{{start}}", str(booted)]
        return await self._client(name, argv, self._logins.profile(self._logins.founder))

    async def _client(self, name, argv, profile, disk=None):
        """Started, with a home and a clock of its own, and a profile that leads through its wires."""
        file = self.folder / "profiles" / f"{name}.json"
        env = {"JOBTRAIL_PROFILE": str(file), "JOBTRAIL_HOME": str(self._home(name))}
        env["JOBTRAIL_ARCHIVE"] = str(self.folder / "archive")
        part = Part(name, self.folder, argv, env=env, clock=Clock(self.folder / "clocks" / name), disk=disk)
        text = msgspec.json.encode(profile).decode()
        for server in self.servers:
            wire = await self._wire(server.address.port, part, server)
            text = text.replace(f'{HOST}:{server.address.port}"', f'{HOST}:{wire.port}"')
        file.write_text(text)
        self._parts.append(part)
        part.start()
        return part

    def _home(self, name):
        return self.folder / "homes" / name

    async def _wire(self, port, *parts):
        wire = await self._stack.enter_async_context(Wire(port))
        for part in parts:
            part.wires.append(wire)
        return wire

    def _read_answers(self):
        with (self.folder / "said.jsonl").open("rb") as said:
            said.seek(self._said_bytes)
            for line in said:
                if line.endswith(b"\n"):
                    self._said_bytes += len(line)
                    if "told_s" in (sent := json.loads(line)) and sent.get("refused") != "full":
                        user = sent["token"].partition("/")[0]
                        self._answered.setdefault(user, []).append((sent["sent_s"], sent["told_s"]))

    def _end_descendants(self):
        for part in self._parts:
            part.end()
        while descendants := psutil.Process().children(recursive=True):
            kill_each(descendants)
            psutil.wait_procs(descendants, timeout=1)
