"""`condor_qedit`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from jobtrail.ads import parsed
from jobtrail.classad.expression import Expression
from jobtrail.client.link import Link, not_utf8
from jobtrail.compat.htcondor import edits, wording
from jobtrail.compat.htcondor.connection import is_admin, with_pool
from jobtrail.compat.htcondor.jobs import ID, Run
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.htcondor.plain_ads import source_of, value_of
from jobtrail.compat.htcondor.restrictions import Restriction, selectors_for
from jobtrail.compat.output import complain
from jobtrail.events.commands import Edit
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Span, merged
from jobtrail.events.spec import FINAL_STATES, SpecChange
from jobtrail.terminal import output

_USAGE = "condor_qedit [OPTIONS] CLUSTER.PROC... | CLUSTER... | USER  NAME=VALUE... | NAME VALUE..."
_OPTIONS = ("c|onstraint EXPR", "j|obids ID,ID", "o|wner USER", "e|dits FILE", "dr|y-run", "f|orward", *COMMON)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NONE_SET = "No attributes were set."


def main(arguments: list[str]) -> int:
    options = Options(arguments, _USAGE, _OPTIONS)
    ids = list(takewhile(ID.fullmatch, options.words))
    words, owners, constraints = options.words[len(ids) :], options.values("owner"), options.values("constraint")
    ids += [word for text in options.values("jobids") for word in re.findall(r"[^,\s]+", text)]
    if not (ids or owners or constraints):
        if not words or "=" in words[0]:
            raise Invalid(f"name some jobs first, as in: {_USAGE}")
        owners.append(words.pop(0))
    if unlike := [word for word in ids if not ID.fullmatch(word)]:
        raise Invalid(f"{unlike[0][:80]!r} is not a job, like 12 or 12.3")
    if not (given := [*_pairs(words), *_filed(options)]):
        raise Invalid(f"no attribute is given, as in: {_USAGE}")
    try:
        wanted = {name: _checked(name, source) for name, source in given}
    except Invalid as error:
        complain(str(error), f"Transaction failed.  {_NONE_SET}")
        return 1
    restriction = Restriction(ids or owners, constraints)
    return with_pool(partial(_edit, restriction, owners, wanted, is_dry="dry-run" in options))


def _pairs(words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        name, equals, source = word.partition("=")
        if not equals and not (source := next(rest, "")):
            raise Invalid(f"expression required after attribute {name[:80]}")
        yield name.strip(), source


def _filed(options: Options) -> Iterator[tuple[str, str]]:
    for each in options.given:
        if each.name == "edits":
            from jobtrail.compat.htcondor import ad_files  # late, as start-up time counts

            for ad in ad_files.read(each.values[0], each.letters):
                yield from ((name, source_of(value)) for name, value in ad.items())


def _checked(name: str, source: str) -> Expression:
    if not _NAME.fullmatch(name):
        raise Invalid(f'Update aborted, illegal attribute-name specified for attribute "{name[:80]}".')
    if name.lower() in edits.IMMUTABLE:
        raise Invalid(f'Update of immutable attribute "{name}" is not allowed.')
    try:
        source.encode()
    except UnicodeEncodeError as error:
        raise not_utf8(error) from None
    return parsed(source, f"Update aborted, illegal value for : {name}")


async def _edit(
    restriction: Restriction, owners: list[str], wanted: dict[str, Expression], link: Link, *, is_dry: bool
) -> int:
    runs = [run for run in await restriction.queued(link) if run.jobs.state not in FINAL_STATES]
    if owners:
        runs = [run for run in runs if run.jobs.owner in owners]
    elif not restriction.ids and not await is_admin(link):
        runs = [run for run in runs if run.jobs.owner == link.profile.user]
    if not runs:
        complain(f'Failed to set attribute "{next(iter(wanted))}": no job in the queue matches.')
        complain(f"Queue transaction failed.  {_NONE_SET}")
        return 1
    commands = list(_commands(runs, wanted))
    if len(commands) > 1 and not is_dry:  # so that none is applied if one is faulty
        for command in commands:
            await _sent(link, replace(command, dry_run=True))
    left: Counter[str] = Counter()
    for command in commands:
        left += await _sent(link, replace(command, dry_run=is_dry))
    if count := sum(run.span.size for run in runs) - left.total():
        names = sorted(wanted, key=str.lower)
        verb = "Can Set" if is_dry else "Set"
        output.say(*(f'{verb} attribute "{name}" for {count} matching jobs.' for name in names))
    complain(*(f"Nothing was set for {number} matching jobs: {why}" for why, number in left.items()))
    return int(bool(left))


def _commands(runs: list[Run], wanted: dict[str, Expression]) -> Iterator[Edit]:
    """One for all the jobs that get the same change."""
    limit = next((each for name, each in wanted.items() if name.lower() == edits.THROTTLE), None)
    throttle = UNSET if limit is None else edits.whole_number(value_of(limit, {})) or None
    wanted = {name: each for name, each in wanted.items() if name.lower() != edits.THROTTLE}
    changes: dict[bytes, SpecChange] = {}
    spans: dict[bytes, list[Span]] = defaultdict(list)
    for run in runs:
        for ad in run.ads():
            change = edits.change(wanted, ad)
            changes[key := msgspec.json.encode(change)] = change
            if not ad.read_index:  # the rest are alike
                spans[key].append(run.span)
                break
            spans[key].append(Span(ad.number, ad.index, ad.index))
    for key, change in changes.items():
        yield from (Edit(selector, change, throttle) for selector in selectors_for(merged(spans[key])))


async def _sent(link: Link, command: Edit) -> Counter[str]:
    """How many jobs were left as they are, for each reason."""
    outcome = await link.send(command)
    for note in outcome.notes:
        wording.warn(note)
    return Counter({skip.reason: skip.count for skip in outcome.skipped if skip.code != "already_so"})
