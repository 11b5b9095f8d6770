"""Which version each part of the pool runs, as far as the leader has heard."""

import time
from collections import Counter

from jobtrail.events.versions import VERSION
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.runtime.beacon import Versions

_HEARD_FOR_S = 30
_MOST_WORKER_VERSIONS = 20  # they must fit a header


class PartVersions:
    def __init__(self, own_name: str) -> None:
        self._own_name = own_name
        self._heard: dict[str, tuple[str, float]] = {}
        """The version of each standby and projector, and when it last said so."""

    def note(self, part: str, version: str) -> None:
        self._heard[part] = version, time.monotonic()

    def current(self, state: PoolState) -> Versions:
        since_s = time.monotonic() - _HEARD_FOR_S
        others = {part: version for part, (version, heard_s) in sorted(self._heard.items()) if heard_s > since_s}
        workers = Counter(node.software.version for node in state.nodes.values() if node.lost is None)
        return Versions({self._own_name: VERSION} | others, dict(workers.most_common(_MOST_WORKER_VERSIONS)))
