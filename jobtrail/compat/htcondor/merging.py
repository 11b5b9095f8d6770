"""`condor_status -merge`, which compares the ads of a query with those of a file."""

from collections.abc import Callable
from typing import NamedTuple

from jobtrail.compat.htcondor.plain_ads import PlainAd, text_in
from jobtrail.compat.htcondor.printing import say
from jobtrail.terminal import output

Key = tuple[tuple[int, float, str], ...]


class Groups(NamedTuple):
    query_only: list[PlainAd]
    both: list[PlainAd]
    """As the query has them."""
    file_only: list[PlainAd]


def grouped(queried: list[PlainAd], filed: list[PlainAd], order: Callable[[PlainAd], Key]) -> Groups:
    """Two ads are the same if the keys of -sort are or, with none, their names."""

    def identity(ad: PlainAd) -> Key | str:
        return order(ad) or text_in(ad, "name")

    shared = set(map(identity, queried)) & set(map(identity, filed))
    return Groups(
        [ad for ad in queried if identity(ad) not in shared],
        [ad for ad in queried if identity(ad) in shared],
        [ad for ad in filed if identity(ad) not in shared],
    )


def print_groups(groups: Groups, path: str, print_ads: Callable[[list[PlainAd]], None], *, is_json: bool) -> None:
    if is_json:
        for opening, name, ads in zip("{,,", ("query-only", "both", "file-only"), groups, strict=True):
            output.prose(f'{opening}\n"{name}": ' + ("" if ads else "[ ]"))
            print_ads(ads)
        say(["", "}"])
        return
    places = "only in the query", f"in both the query and in '{path}'", f"only in '{path}'"
    for place, ads, above in zip(places, groups, ([], *groups), strict=False):
        if ads:
            gap = [""] if above else []
            say([*gap, f"The following ads were found {place}:"])
            print_ads(ads)
