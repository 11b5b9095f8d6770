"""The faults that a seed gives, in episodes: a fault alone, or two to four that overlap."""

import math
import random
import re
from dataclasses import replace

from tests.faults.kinds import HARMS, KINDS, VICTIMS, Fault

_SIZES = (2, 3, 4, 4, 4, 4, 4, 4)
_ONE_TIER = 0.5  # of episodes. Drawn blindly, few would hit one part twice, or both controllers
_DELAY_S = (0, 0.5)
_STEP_S = (180, 3 * 86_400)


def schedule(seed, count, only="", alone=False, least_s=0):
    """Episodes of `count` faults in all. An opening with every harm and victim is followed by rounds of all kinds."""
    chance = random.Random(seed)
    if not (kinds := [kind for kind in KINDS if re.search(only, " ".join(kind))]):
        return []
    episodes = [] if alone else _opening(chance, kinds)
    while sum(map(len, episodes)) < count:
        round_ = [_episode(chance, [kind]) for kind in kinds for _ in range(VICTIMS[kind[0]].alone)]
        if not alone:
            round_ += _overlaps(chance, kinds)
        episodes += _shuffled(chance, round_)
    return [
        tuple(replace(fault, least_s=max(fault.least_s, least_s)) for fault in episode)
        for episode in _first(count, episodes)
    ]


def _opening(chance, kinds):
    """As few faults as come easily, so that even a short run has them all."""
    deck, size = [], max(_SIZES)
    for must_be_new in ((0, 1), (1,), (0,)):  # the victim and the harm, then the harm, then the victim
        for kind in _shuffled(chance, kinds):
            if all(kind[side] != taken[side] for side in must_be_new for taken in deck):
                deck.append(kind)
    return [_episode(chance, deck[start : start + size]) for start in range(0, len(deck), size)]


def _overlaps(chance, kinds):
    deck = _shuffled(chance, [kind for kind in kinds for _ in range(VICTIMS[kind[0]].overlapping)])
    while deck:
        is_of_one_tier, tier = chance.random() < _ONE_TIER, _tier(deck[0])
        fitting = [kind for kind in deck if not is_of_one_tier or _tier(kind) == tier]
        hand = list(dict.fromkeys(fitting))[: chance.choice(_SIZES)]
        for kind in hand:
            deck.remove(kind)
        episode = _episode(chance, hand)
        yield tuple(replace(fault, choice=episode[0].choice) for fault in episode) if is_of_one_tier else episode


def _episode(chance, kinds):
    first, *rest = (_fault(chance, *kind) for kind in kinds)
    return replace(first, delay_s=0), *rest


def _fault(chance, victim, harm):
    long_s = VICTIMS[victim].long_s
    is_long = long_s and HARMS[harm].disables and chance.random() < 0.5
    return Fault(
        victim,
        harm,
        delay_s=chance.uniform(*_DELAY_S),
        least_s=long_s if is_long else chance.uniform(*HARMS[harm].brief_s),
        choice=chance.randrange(6),
        step_s=round(math.exp(chance.uniform(*map(math.log, _STEP_S)))),
    )


def _first(count, episodes):
    for episode in episodes:
        if count > 0:
            yield episode[:count]
        count -= len(episode)


def _tier(kind):
    return VICTIMS[kind[0]].tier


def _shuffled(chance, items):
    return chance.sample(items, len(items))
