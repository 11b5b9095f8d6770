"""`--mail-type` and `--mail-user`."""

from functools import partial

from jobtrail.events.spec import OCCASIONS, Occasion
from jobtrail.jobfiles import mail
from jobtrail.jobfiles.slurm.options import Options

_NOT_HONOURED = {
    "ARRAY_TASKS": "an array gives one digest",
    "STAGE_OUT": "jobtrail has no burst buffers",
    **{f"TIME_LIMIT_{percent}": "no mail is sent ahead of the time limit" for percent in (50, 80, 90)},
}
_MEANINGS: mail.Meanings = {
    "NONE": (),
    "BEGIN": ("begin",),
    "END": ("end",),
    "FAIL": ("fail",),
    "REQUEUE": ("requeue",),
    "ALL": OCCASIONS,
    "INVALID_DEPEND": ("hold",),  # such a job is held
    "TIME_LIMIT": ("fail",),  # and such a one has failed
    **dict.fromkeys(_NOT_HONOURED, ()),
}


def occasions(options: Options) -> tuple[Occasion, ...]:
    if not options.honours("mail-type"):
        return ()
    words = (options.text("mail-type") or "").upper().replace(",", " ").split()
    if "NONE" in words:
        return ()
    if idle := [f"{word} has no effect: {why}" for word, why in _NOT_HONOURED.items() if word in words]:
        options.note("mail-type", "; ".join(idle))
    return mail.occasions(words, _MEANINGS, partial(options.note, "mail-type"))


def mailboxes(options: Options) -> tuple[str, ...]:
    if not options.honours("mail-user"):
        return ()
    return mail.mailboxes(options.text("mail-user"), partial(options.note, "mail-user"))
