"""`-m` and `-M`."""

from functools import partial

from jobtrail.events.spec import Occasion
from jobtrail.jobfiles import mail
from jobtrail.jobfiles.pbs.options import Options

_MEANINGS: mail.Meanings = {"a": ("fail",), "b": ("begin",), "e": ("end",), "f": ("fail",), "j": (), "n": (), "p": ()}


def occasions(options: Options) -> tuple[Occasion, ...]:
    """PBS's default, `a`, holds only for a job that names a mailbox: no other has asked for mail."""
    letters = (options.text("-m") or ("a" if "-M" in options else "")).replace(",", "")
    if "j" in letters:
        options.note("-m", "j has no effect: an array gives one digest")
    meant = mail.occasions(letters, _MEANINGS, partial(options.note, "-m"))
    return () if "n" in letters or "p" in letters else meant


def mailboxes(options: Options) -> tuple[str, ...]:
    return mail.mailboxes(options.text("-M"), partial(options.note, "-M"))
