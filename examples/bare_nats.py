"""Submit a job with a NATS client alone, as a program in any language can.

python bare_nats.py PROFILE COMMAND...
"""

import asyncio
import json
import secrets
import ssl
import sys
import time
from pathlib import Path

import nats


def tls(profile: dict) -> ssl.SSLContext | None:
    """With a context, the password goes only to a server that the profile's authority vouches for."""
    if not (profile.get("tls_ca") or any(server.startswith("tls://") for server in profile["servers"])):
        return None
    context = ssl.create_default_context(cadata=profile.get("tls_ca") or None)  # with none, the system's
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority need not be a root
    return context


async def submit(profile: dict, argv: list[str]) -> dict:
    command = {
        "type": "submit",
        "id": f"{time.time_ns() // 1_000_000}-{secrets.token_hex(8)}",  # sent again with this id, it is applied once
        "spec": {"argv": argv, "cwd": str(Path.cwd())},
    }
    login = {name: profile[name] for name in ("user", "password", "inbox_prefix")}
    async with await nats.connect(profile["servers"], tls=tls(profile), **login) as bus:
        subject = "jobtrail.cmd." + profile["user"].replace(".", "~")
        reply = await bus.request(subject, json.dumps(command).encode(), timeout=30)
    return json.loads(reply.data)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    reply = asyncio.run(submit(json.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2:]))
    if reply["type"] == "refusal":
        sys.exit(reply["message"])
    print(*reply["submissions"])
