"""What is known of a pool's log from outside it: the controller's noted head, and the record of the store's guard."""

from pathlib import Path
from typing import Self

from msgspec import Struct

from jobtrail.events.commit import Tip
from jobtrail.services.admin.bus import registry
from jobtrail.services.admin.store import damage, watch
from jobtrail.services.runtime import known_head
from jobtrail.services.runtime.home import Home


class ExternalRecord(Struct, frozen=True):
    """What one home's files say of the log."""

    head: Tip
    """The last commit that this home's controller saw stored. It is empty if there is no note."""
    stores: list[Path]
    """The bus's stores that are in this home."""
    halts: list[str]
    """The guard's sentences on damage to the only copy of the log."""
    warnings: list[str]

    @classmethod
    def of(cls, home: Home) -> Self:
        """Reads the record. Call it before the log is read, so that the head is not ahead of what is read."""
        stores = registry.stores(home)
        return cls(
            known_head.read(home.path / "controller"),
            stores,
            [cause for store in stores for cause in damage.halting(store)],
            [warning for store in stores for warning in damage.warnings(store, suggests_verify=False)],
        )

    @classmethod
    def after_checking_blocks(cls, home: Home) -> Self:
        """As `of`, once the guard has a copy of any block that reading it would make a running bus cut."""
        if logins := registry.find(home):
            registry.check_owner(home)
            for store in registry.stores(home):
                watch.keep_malformed(store, is_replicated=len(logins.servers) > 1)
        return cls.of(home)

    @property
    def agreement(self) -> str:
        """What to say of a log that has passed."""
        head = (
            f"The log holds commit {self.head.sequence}, the last that the controller noted"
            if self.head.sequence
            else "No controller has noted a head in this home"
        )
        if not self.stores:
            return f"{head}; the bus's store is elsewhere, so its guard's record was not read."
        return f"{head}, and the store's guard has no record of a loss from the log."


def lacks_head(head: Tip) -> str:
    return f"the log does not hold commit {head.sequence} as the controller noted it: it was cut off or altered"
