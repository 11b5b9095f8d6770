"""`qalter`."""

from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.moab import changing
from jobtrail.compat.moab.command import BadUsage, pbs_command
from jobtrail.events.errors import Invalid
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.pbs.options import Setting, parse

_USAGE = """qalter [-a TIME] [-A ACCOUNT] [-d FOLDER] [-e PATH] [-F ARGUMENTS] [-h u|o|s|n] [-j oe|eo|n]
       [-l RESOURCES] [-m WHEN] [-M MAILBOXES] [-n] [-N NAME] [-o PATH] [-p PRIORITY] [-P PROJECT] [-q QUEUE]
       [-r y|n] [-t [INDICES][%LIMIT]] [-W ATTRIBUTES] JOB... | all"""
_LETTERS = "a:A:c:d:e:F:h:j:k:l:m:M:nN:o:p:P:q:r:R:S:t:u:v:W:x:"


@pbs_command(_USAGE)
def main(arguments: list[str]) -> int:
    try:
        given, named = parse(arguments, letters=_LETTERS)
    except Invalid as error:
        raise BadUsage(str(error)) from None
    if not given:
        raise BadUsage("say what to change")
    last = {setting.name: setting.value for setting in given}
    indices, _, limit = last.get("-t", "").partition("%")
    settings = [setting for setting in given if setting.name not in ("-t", "-h")]
    if limit:
        settings.append(Setting("max_run_subjobs", limit))
    return changing.change_each("qalter", named, indices or None, partial(_alter, settings, last.get("-h")))


async def _alter(settings: list[Setting], holds: str | None, link: Link, selector: Selector) -> list[str]:
    kinds = changing.hold_kinds("n" if holds is None else holds)
    notes = await changing.edit(link, selector, lambda job: settings, "qalter")
    if holds == "n":
        return notes + await changing.release(changing.EVERY_HOLD, link, selector)
    return notes + await changing.hold(kinds, link, selector)
