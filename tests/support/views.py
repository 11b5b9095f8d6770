"""SQLite views of a rig's log."""

from contextlib import asynccontextmanager

from jobtrail.events.commit import Tip
from jobtrail.projections.sqlite import fold
from jobtrail.projections.sqlite.database import Database


@asynccontextmanager
async def views(rig, folder, batch=10_000):
    database = await Database.create(folder / "views.sqlite")
    try:
        for start in range(0, len(rig.entries), batch):
            await fold.store(database, rig.entries[start : start + batch], Tip())
        yield database
    finally:
        await database.connection.close()
