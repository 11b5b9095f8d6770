"""The fewest attempts of a node, and of those the youngest, whose leaving makes up a shortage."""

from collections import Counter
from collections.abc import Sequence

from jobtrail.events.spec import Resources
from jobtrail.services.core.preemption.rights import Victim

_Amounts = tuple[int, ...]
"""Of each resource that is short."""


def fewest(victims: Sequence[Victim], shortage: Resources) -> list[Victim] | None:
    """Of the victims, which come youngest first. None if all of them are not enough.

    It finds how many it takes by the largest. Then it takes each in turn with which that number can still be kept.
    """
    sizes = [tuple(each.share.allocation.resources.get(name, 0) for name in shortage) for each in victims]
    left, others = tuple(shortage.values()), Counter(sizes)
    if (count := _count(left, others)) is None:
        return None
    chosen: list[tuple[Victim, _Amounts]] = []
    too_small: set[_Amounts] = set()
    for victim, size in zip(victims, sizes, strict=True):
        if not any(left):
            break
        others[size] -= 1
        if size in too_small or (rest := _less(left, size)) == left:
            continue
        if (more := _count(rest, others)) is not None and more < count:
            chosen.append((victim, size))
            left, count = rest, more
        else:
            too_small.add(size)
    if any(left):  # with several resources the count is not exact, and one that seemed too small may be needed
        chosen = list(zip(victims, sizes, strict=True))
    return _needed(chosen, tuple(shortage.values()))


def _count(left: _Amounts, sizes: Counter[_Amounts]) -> int | None:
    """How many it takes, if each is the one that covers most of what is left. For one resource, no fewer will do."""
    count, sizes = 0, +sizes
    while any(left):
        if not sizes:
            return None
        best = max(
            sizes, key=lambda size: sum(min(1, has / lacks) for has, lacks in zip(size, left, strict=True) if lacks)
        )
        in_full = min((lacks // has for has, lacks in zip(best, left, strict=True) if has and lacks), default=None)
        if in_full is None:
            return None
        taken = min(sizes[best], max(1, in_full))
        left, count = _less(left, tuple(taken * has for has in best)), count + taken
        sizes -= Counter({best: taken})
    return count


def _needed(chosen: list[tuple[Victim, _Amounts]], shortage: _Amounts) -> list[Victim]:
    """Spares those without which the rest are enough, the oldest first."""
    spare = [sum(size[at] for _, size in chosen) - lacks for at, lacks in enumerate(shortage)]
    needed = []
    for victim, size in reversed(chosen):
        if all(has <= over for has, over in zip(size, spare, strict=True)):
            spare = [over - has for has, over in zip(size, spare, strict=True)]
        else:
            needed.append(victim)
    return needed[::-1]


def _less(left: _Amounts, size: _Amounts) -> _Amounts:
    return tuple(max(0, lacks - has) for has, lacks in zip(size, left, strict=True))
