"""What a fork of the shepherd does to become an agent. It is imported only for a job that needs one."""

import os
import resource
from contextlib import suppress

from jobtrail.streams import agent
from jobtrail.streams.wire import Endpoint, RelayWire

from . import launch, linux, switch
from .messages import Access, Serve, Start
from .preludes import working_container

EXEC_PATIENCE_S = 20.0
"""For a user's session. A job's own client is judged by the controller, and its steps last as long as it does."""


def be_first_process(order: Start) -> None:
    """Of an interactive job, which ends as its command does."""
    assert order.session
    assert order.access
    _serve(order, Serve(order.session, Access(*order.access).owner, order.argv), float("inf"))


def be_agent(order: Start, serve: Serve) -> None:
    """Beside the job's own processes. What goes wrong here is left for the caller to find, as nobody else listens."""
    linux.die_with_parent()
    with suppress(launch.LaunchError):
        launch.bind_to(order.cores)
    with suppress(OSError):  # the job may have removed its own folder
        os.chdir(order.environment["PWD"])
    if order.umask is not None:
        os.umask(order.umask)
    if order.container and not serve.reads:
        with suppress(launch.LaunchError):
            order = order._replace(container=working_container(order.container, "/bin/sh", order.environment))
    _serve(order, serve, EXEC_PATIENCE_S if serve.ordinal else float("inf"))


def _serve(order: Start, serve: Serve, patience_s: float) -> None:
    for number, limit in order.soft_limits:
        resource.setrlimit(number, (limit, resource.getrlimit(number)[1]))
    reads = None
    if serve.reads:
        reads = os.path.join(order.cwd, (serve.reads == "error" and order.error) or order.output)  # noqa: PTH118
    endpoint = Endpoint("-".join(map(str, order.attempt)), serve.session, serve.caller)
    switch.report_launched()
    terms = agent.Terms(order.environment, serve.argv, reads, order.container, patience_s)
    agent.exit_as(agent.serve(RelayWire(order.relay, endpoint), terms))
