"""A batch scheduler whose only truth is an immutable event log."""

from importlib import import_module
from typing import TYPE_CHECKING

from jobtrail.events.errors import Error, Invalid, Refused, Unreachable

if TYPE_CHECKING:
    from jobtrail import classad
    from jobtrail.client import (
        Ending,
        EventRow,
        Explanation,
        HistoryRow,
        JobRow,
        NodeRow,
        Outcome,
        Pool,
        PoolStatus,
        ReservationRow,
        Submission,
        SummaryRow,
        SyncPool,
        Tally,
        UsageRow,
        connect,
        connect_sync,
    )

__all__ = [
    "Ending",
    "Error",
    "EventRow",
    "Explanation",
    "HistoryRow",
    "Invalid",
    "JobRow",
    "NodeRow",
    "Outcome",
    "Pool",
    "PoolStatus",
    "Refused",
    "ReservationRow",
    "Submission",
    "SummaryRow",
    "SyncPool",
    "Tally",
    "Unreachable",
    "UsageRow",
    "classad",
    "connect",
    "connect_sync",
]

if not TYPE_CHECKING:
    # Every process of the pool imports this package, and most have no use for the client.
    def __getattr__(name):
        if name == "classad":
            return import_module(f"{__name__}.classad")
        if name not in __all__:
            raise AttributeError(f"module 'jobtrail' has no attribute {name!r}")
        from jobtrail import client

        return getattr(client, name)

    def __dir__():
        return __all__
