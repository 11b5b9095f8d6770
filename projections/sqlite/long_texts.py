"""Reading the texts that rows name by their keys."""

from collections.abc import Callable, Iterable

from jobtrail.projections.sqlite.damage import corruption
from jobtrail.projections.sqlite.database import Database, json_list
from jobtrail.projections.texts import is_key

ROWS_AT_ONCE = 100
"""Texts can be large and a page may end early, so readers take those of a few rows at a time."""


async def read(database: Database, stored: Iterable[str]) -> Callable[[str], str]:
    """Gives the function from each of these stored values to its text, whether it is a key or the text itself."""
    found: dict[str, str] = {}
    if keys := set(filter(is_key, stored)):
        sql = "SELECT key, text FROM texts WHERE key IN (SELECT value FROM json_each(?))"
        found = dict(await database.rows(sql, [json_list(keys)]))
        if len(found) < len(keys):
            raise corruption("a text that a row names is missing")
    return lambda value: found.get(value, value)
