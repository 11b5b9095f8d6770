"""A bus with no services, for a tool that needs the log of a pool that is down."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import anyio

from jobtrail.events.errors import Unreachable
from jobtrail.services.admin.bus import guarded_bus, nats_server, registry, rights, streams
from jobtrail.services.admin.bus.registry import Registry
from jobtrail.services.admin.local import control, processes
from jobtrail.services.admin.store import damage, layout
from jobtrail.services.runtime.home import Home, locked


@contextmanager
def reached(home: Home) -> Iterator[Registry]:
    """The logins to the pool's bus if that runs, or else to one that lasts for the block.

    Raises LogDamaged if the guard has halted the bus.
    """
    registry.check_owner(home)
    damage.check_not_halted(home.store)
    with ExitStack() as stack:
        store_lock = None
        control_lock = stack.enter_context(ExitStack())
        control_lock.enter_context(control.lock(home))  # or an `up` would end our bus as a leftover
        if not registry.is_deployed(home) and "bus" not in processes.running(home):
            with suppress(BlockingIOError):  # a supervisor is about to start it, or it runs in another container
                store_lock = stack.enter_context(locked(home.bus / "store.lock", patience_s=0))
        if store_lock is None:
            control_lock.close()
            yield registry.load(home)
        else:
            yield stack.enter_context(running(home, store_lock))


@contextmanager
def running(home: Home, *held: int, syncs: bool = True) -> Iterator[Registry]:
    """Runs a bus for the block, and gives its logins. It inherits the descriptors `held`."""
    server = nats_server.find()
    logins = registry.prepare(home, syncs=syncs and server.syncs)
    with home.rotated_log("bus").open("ab") as log:
        bus, _ = anyio.run(guarded_bus.start, guarded_bus.Launch.of_local_pool(home, server.path, held, log))
    try:
        if bus.poll() is not None:
            raise Unreachable(f"the bus did not start: {home.last_words('bus')} (see {home.log('bus')})")
        if any(stream.blocks() and not stream.has_sound_meta() for stream in layout.streams(home.store)):
            anyio.run(streams.create, logins.profile(rights.SETUP_LOGIN))
        yield logins
    finally:
        guarded_bus.stop(bus)
