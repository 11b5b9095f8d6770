"""The workers whose nodes an admin has removed, which must not simply join again."""

from msgspec import Struct, field

from jobtrail.events.catalog import NodeRemoved
from jobtrail.events.ids import is_system_actor
from jobtrail.events.wording import done_by
from jobtrail.events.workers import Incarnation
from jobtrail.projections.memory.nodes import Node

_MOST_KEPT = 10_000


class _Removal(Struct, frozen=True, array_like=True, gc=False):
    incarnation: Incarnation
    was_up: bool
    text: str


class RemovedNodes(Struct):
    """The latest removals by admins. A pilot that has ended by itself leaves nothing here."""

    by_name: dict[str, _Removal] = field(default_factory=dict)

    def add(self, node: Node, event: NodeRemoved) -> None:
        if is_system_actor(event.actor):
            return
        text = done_by("removed", event.actor, event.reason)
        self.by_name[node.name] = _Removal(node.incarnation, node.lost is None, text)
        if len(self.by_name) > _MOST_KEPT:
            del self.by_name[next(iter(self.by_name))]

    def against(self, name: str, incarnation: Incarnation) -> str | None:
        """The removal that keeps this worker out, in words.

        If the node was up it keeps later starts out too, as those are what a service manager makes of a refusal.
        """
        if not (removal := self.by_name.get(name)) or removal.incarnation.store != incarnation.store:
            return None
        return removal.text if removal.was_up or incarnation.start <= removal.incarnation.start else None
