"""Which texts `private_jobs` hides."""

from typing import get_args

import msgspec
import pytest
from msgspec import inspect

from jobtrail.events.commands import Hold, Refusal
from jobtrail.events.errors import Refused
from jobtrail.events.queries import Answer, QueryReply
from jobtrail.events.spec import JobSpec
from jobtrail.events.wording import HIDDEN
from jobtrail.services.core.privacy import public
from jobtrail.services.core.privacy.hiding import fields_to_hide, hidden, hidden_details, parts_of
from tests.support.rig import jobs

PRIVATE = {
    "Archived": "hash",
    "CommandRecord": "text host",
    "CommandRefused": "selector host id digest causes",
    "Commanded": "selector host id digest",
    "Dag": "path",
    "DagStuck": "step",
    "DagSummary": "path",
    "Erased": "blobs",
    "Evidence": "error",
    "ExecRequested": "session argv",
    "Explanation": "summary details blockers",
    "HistoryEntry": "details",
    "HookFailure": "last_words",
    "JobRun": "values",
    "JobSpec": "argv cwd name output error environment requirements rank attributes script input variables "
    "requests container container_mounts session notify_to notes filesystem",
    "LaunchFailed": "error",
    "LostWithNode": "error",
    "MaxFails": "last_reason",
    "NodeRow": "drain_reason",
    "Outcome": "notes environment blockers",
    "PasswordAdded": "digest",
    "Reopened": "key",
    "Replacement": "old_hash new_hash",
    "Requeued": "wrote",
    "Result": "error",
    "Returned": "manifest error",
    "Rules": "periodic_hold periodic_release periodic_remove on_exit_hold on_exit_remove",
    "Script": "content",
    "Skipped": "facts",
    "StageOutFailed": "error",
    "StepRecord": "name",
    "StepTerms": "category source source_sha256",
    "SubmissionSummary": "name failures",
    "Submitted": "key",
    "Sweep": "columns rows",
    "TokenCreated": "digest",
    "TooManyLosses": "last_error",
    "Transfer": "inputs outputs remaps stored courier",
    "Unblocked": "values",
}


def records_in_answers():
    found, left = set(), [kind for kind in get_args(QueryReply) if kind is not Refusal]
    while left:
        if (record := left.pop()) not in found:
            found.add(record)
            fields = () if record in public.RECORDS else inspect.type_info(record).fields
            left += [
                part.cls for each in fields for part in parts_of(each.type) if isinstance(part, inspect.StructType)
            ]
    return found


def test_somebody_has_decided_on_every_text_of_every_answer():
    """A new text is hidden. Name it in PRIVATE if that is right, and else in services/core/privacy/public.py."""
    private = {each.__name__: set(fields_to_hide(each).private) - {"reason"} for each in records_in_answers()}
    assert {name: texts for name, texts in private.items() if texts} == {
        name: set(texts.split()) for name, texts in PRIVATE.items()
    }


def test_no_reason_is_public():
    for record in records_in_answers():
        assert "reason" not in record.__struct_fields__ or "reason" in fields_to_hide(record).private


def test_an_answer_that_nobody_has_decided_on_keeps_only_its_numbers():
    class Row(msgspec.Struct):
        path: str
        size: int

    class Novel(Answer, frozen=True):
        rows: list[Row]
        by_number: dict[int, Row]
        words: tuple[str, ...]
        content: bytes

    novel = Novel([Row("/secret", 3)], {1: Row("/secret", 4)}, ("a", "b"), b"secret")
    assert hidden(novel) == Novel([Row(HIDDEN, 3)], {}, (HIDDEN,), b"")


def test_a_hidden_spec_keeps_what_it_asks_of_the_pool():
    spec = JobSpec(("/bin/secret", "x"), "/secret", resources={"cpus": 2}, group="a", variables={"SECRET": "x"})
    assert hidden(spec) == JobSpec((HIDDEN,), HIDDEN, resources={"cpus": 2}, group="a", output=HIDDEN)
    assert hidden(spec).title == HIDDEN


@pytest.mark.parametrize(
    ("details", "shown"),
    [
        ({"exit_code": 3, "kind": "user", "novel": "secret"}, {"exit_code": 3, "kind": "user", "novel": HIDDEN}),
        ({"attributes": {"Secret": "1", "kind": "secret"}}, {"attributes": {}}),
        ({"why": {"code": "launch_failed", "error": "secret"}}, {"why": {"code": "launch_failed", "error": HIDDEN}}),
        ({"evidence": [{"attempt": "1.0", "error": "secret"}]}, {"evidence": [{"attempt": "1.0", "error": HIDDEN}]}),
    ],
)
def test_details(details, shown):
    assert hidden_details(details) == shown


def test_a_commands_where_says_nothing_of_anothers_jobs(rig):
    def answer(actor, guess):
        try:
            return rig.do(Hold(jobs(all_users=True, where=f'Args == "{guess}"'), dry_run=True), actor)
        except Refused as refusal:
            return refusal.code, str(refusal).replace(guess, "")

    rig.add_users("ana", "ben")
    rig.submit(JobSpec(("run", "right"), "/"), "ana")
    assert answer("ben", "right") != answer("ben", "wrong")
    rig.apply(private_jobs=True)
    assert answer("ben", "right") == answer("ben", "wrong")
    assert answer("ana", "right").changed == answer("root", "right").changed == 1
