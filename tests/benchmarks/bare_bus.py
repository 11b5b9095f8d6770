"""The floor under any command: a request, a synced append and a reply, with nats-py and nothing of ours.

The responder stores whatever has arrived in one append, as the controller does.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import nats
import uvloop

from jobtrail.services.admin.bus import nats_server
from jobtrail.services.admin.local.processes import bus_tuning
from tests.support.waiting import wait_until

PAYLOAD = b"x" * 200


@contextmanager
def bare_bus():
    """Gives the address, once the responder listens to the subject `ask`."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def start(*argv, **options):
            stack.callback((process := stack.enter_context(subprocess.Popen(argv, cwd=folder, **options))).kill)
            return process

        config = {"listen": "127.0.0.1:-1", "jetstream": {"store_dir": "store", "sync_interval": "always"}}
        Path(folder, "nats.conf").write_text(json.dumps(config, indent=1))
        start(
            nats_server.find().path,
            "--config",
            "nats.conf",
            "--ports_file_dir",
            ".",
            env=bus_tuning(),
            stderr=subprocess.DEVNULL,
        )
        ports = wait_until(lambda: "".join(file.read_text() for file in Path(folder).glob("*.ports")))
        [address] = json.loads(ports)["nats"]
        root = str(Path(__file__).parents[2])
        program = f"import sys; sys.path.insert(0, {root!r}); from {__name__} import respond; respond({address!r})"
        start(sys.executable, "-c", program, stdout=subprocess.PIPE).stdout.readline()
        yield address


def respond(address):
    async def main():
        client, waiting, arrived = await nats.connect(address), [], asyncio.Event()

        async def hear(message):
            waiting.append(message)
            arrived.set()

        await client.jsm().add_stream(name="LOG", subjects=["log"])
        await client.subscribe("ask", cb=hear)
        await client.flush()
        print(flush=True)
        while await arrived.wait():
            arrived.clear()
            taken, waiting[:] = list(waiting), []
            await client.request("log", b"".join(message.data for message in taken), 10)
            for message in taken:
                await client.publish(message.reply, b"{}")

    uvloop.run(main())
