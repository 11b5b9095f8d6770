"""Every finding of the checker can be had, by doctoring evidence in which it finds nothing."""

import hashlib
import json

import pytest

from tests.faults import checker
from tests.faults.evidence import Evidence, Life, lives, times_of_the_unseen
from tests.faults.story import Story

SERVERS = ("s1", "s2", "s3")
SECOND_US = 10**6


class Case:
    """Job 1.0 is lost on n1 and completes on n2. Jobs 2.0 and 3.0 are spooled on hold, and 2.0 is removed."""

    def __init__(self):
        self.log = [
            [command("a", submissions=[1]), about("submitted", 1, 1, key="k"), attempt("matched", 1, "n1")],
            [attempt("requeued", 1, "n1", result={"ending": "lost"}), attempt("matched", 2, "n2")],
            [attempt("completed", 2, "n2", result={"ending": "exited", "exit_code": 0})],
            [command("b", spool=1), about("submitted", 2, 4), about("held", 2, 4, kind="user")],
            [command("c", spool=2), about("submitted", 3, 5), about("held", 3, 5, kind="user")],
            [command("d"), about("removed", 2, 6)],
        ]
        self.writers = ["old", "old", "new", "new", "new", "new"]
        self.unfinished = set()
        self.stored_us = {sequence: 100 * sequence for sequence in range(1, 7)}
        self.skew_us = dict.fromkeys(self.stored_us, 0)
        self.sent = {
            "a": {"verb": "submit", "options": {}, "told": {"changed": 1, "submissions": [1]}},
            "b": {"verb": "submit", "options": {"spool": True}, "told": {}},
            "c": {"verb": "submit", "options": {"spool": True}, "told": {}},
            "d": {"verb": "remove", "target": "2", "options": {}, "told": {"changed": 1, "position": [6, 0]}},
            "e": {"verb": "remove", "target": "3", "options": {}},  # its user died, and it never arrived
        }
        self.lives = [Life("1.0", 1, "n1", 110, 190, "alive"), Life("1.0", 2, "n2", 210, 290, "exit=0")]
        self.reads = [{"read": 1, "found": 1}]
        self.listing = {"1.0": row("completed", 2), "2.0": row("removed"), "3.0": row("held")}
        self.counts = {"live": 1, "held": 1}
        self.on_disk = lambda copies: None

    def findings(self):
        stored, previous = {}, ""
        for sequence, (writer, events) in enumerate(zip(self.writers, self.log, strict=False), 1):
            time_us = self.stored_us[sequence] + self.skew_us[sequence]
            commit = {"writer": writer, "time_us": time_us, "previous": previous, "events": events}
            stored[sequence] = json.dumps(commit | {"more": sequence in self.unfinished}).encode()
            previous = hashlib.sha256(stored[sequence]).hexdigest()
        self.on_disk(copies := {server: dict(stored) for server in SERVERS})
        sent = [line | {"token": token} for token, line in self.sent.items()]
        views = {"view": self.listing}, {"leader": self.counts}
        evidence = Evidence(copies, self.stored_us, sent, self.reads, self.lives, *views)
        return checker.findings(evidence, Story(evidence))


def command(token, submissions=(), **more):
    return {"type": "command", "reason": token, "outcome": {"changed": 1, "submissions": submissions}, **more}


def about(kind, submission, sequence, /, **more):
    return {"type": kind, "jobs": [[submission, 0, 0]], "cause": [sequence, 0], "spec": {}, **more}


def attempt(kind, number, node, **more):
    return {"type": kind, "attempt": [1, 0, number], "node": node, "allocations": [{"node": node}], **more}


def widened(doctor=lambda case: None):
    """The second attempt has n3 too, with a task there."""

    def widen(case):
        case.log[1][1]["allocations"].append({"node": "n3"})
        case.log[1].append(attempt("share_ready", 2, "n3"))
        case.log[2][:0] = [attempt("share_ended", 2, node) for node in ("n2", "n3")]
        case.lives.append(Life("1.0", 2, "n3", 220, 295, "stopped"))
        doctor(case)

    return widen


def move(case, old, new):
    """An event, from one commit and index to the end of another commit."""
    case.log[new].append(case.log[old[0]].pop(old[1]))


def row(state, attempts=0):
    return {"state": state, "attempts": attempts, "priority": 0}


def on_disk(change):
    return lambda case: vars(case).update(on_disk=change)


def life(index, **changes):
    return lambda case: vars(case.lives[index]).update(changes)


def refused(code, **more):
    return lambda case: case.log[5].append({"type": "refused", "code": code, "reason": "no", **more})


def stopped_on_limit(limit_s, after_s):
    def doctor(case):
        case.sent["a"]["options"]["time"] = limit_s
        case.log[2].insert(0, attempt("stopping", 2, "n2", stop="time_limit"))
        for sequence in range(3, 7):
            case.stored_us[sequence] += after_s * SECOND_US

    return doctor


def deferred_until(begin):
    return lambda case: case.sent["a"]["options"].update(begin=begin)


def stored_after_an_outage(case):
    case.stored_us[6] += 60 * SECOND_US
    case.skew_us[6] = -60 * SECOND_US


def left_in_doubt(case):
    del case.sent["d"]["told"]
    case.sent["d"]["doubt"] = "the command may have been applied"


DOCTORED = {
    checker.the_chain_holds: {
        "commit 3 does not follow": on_disk(lambda copies: copies["s2"].update({2: copies["s2"][2] + b" "})),
        "commit 4 does not follow": on_disk(lambda copies: copies["s3"].pop(3)),
        "had been replaced": lambda case: vars(case).update(writers=["old", "new", "old", "old", "old", "old"]),
    },
    checker.nothing_acknowledged_is_lost: {
        "d was acknowledged, and is not in the log": lambda case: case.log.pop(),
        "a was acknowledged, and is not in the log": lambda case: case.unfinished.update((1, 2)),
        "a was answered with": lambda case: case.sent["a"]["told"].update(submissions=[9]),
        "d was answered with": lambda case: case.sent["d"]["told"].update(position=[5, 0]),
        "its events change 0": lambda case: case.log[5].pop(),
        "refused, and yet applied": lambda case: case.sent["d"].update(refused="conflict"),
    },
    checker.nothing_is_applied_twice: {
        "the command d": lambda case: case.log[5].append(command("d")),
        "the key k": lambda case: case.log[3][1].update(key="k"),
        "the job id 2.0": lambda case: case.log[4][1].update(jobs=[[2, 0, 0]]),
        "the attempt 1.0#2": lambda case: case.lives.append(Life("1.0", 2, "n2", 291, 299, "exit=0")),
    },
    checker.the_spool_keeps_its_order: {
        "number 1 of the spool was taken after number 1": lambda case: case.log[4][0].update(spool=1),
        "b was spooled after c": lambda case: case.sent.update(b=case.sent.pop("b")),
    },
    checker.no_job_has_two_live_attempts: {
        "running after 1 attempts": lambda case: case.log[1].pop(0),
        "completed after 2 attempts": lambda case: case.log[5].append(attempt("matched", 3, "n1")),
        "an attempt that is not live": lambda case: case.log[2][0].update(attempt=[1, 0, 1]),
        "never submitted": lambda case: case.log[0].pop(1),
        "ran at once": life(0, last_us=220),
        "attempts 2 and 3 of 1.0 ran at once": widened(
            lambda case: case.lives.append(Life("1.0", 3, "n1", 292, 299, ""))
        ),
    },
    checker.no_share_is_leaked_or_doubled: {
        "1.0#2 still holds ['n2']": lambda case: case.log[2].pop(),
        "not each of them ended once": widened(lambda case: case.log[2].pop(1)),
        "ended once before it did": widened(lambda case: move(case, (2, 1), 2)),
        "1.0#2 had ['n2', 'n3']": widened(lambda case: case.log[2].insert(0, case.log[2][0])),
        "began before n3 was ready": widened(lambda case: move(case, (1, 2), 2)),
        "1.0#2 began before n3": widened(lambda case: case.log[1].pop()),
    },
    checker.processes_did_what_the_log_says: {
        "ran on n3 without": life(0, node="n3"),
        "ran on n2 without": life(1, first_us=195),
        "1.0#7 ran": life(0, attempt=7),
        "outlived its end": life(0, last_us=205),
        "outlived its end in the log by 95": widened(lambda case: move(case, (2, 1), 1)),
        "its last word was exit=1": life(1, last_word="exit=1"),
        "its last word was None": lambda case: case.lives.pop(),
        "was not launched": lambda case: case.log[1][0].update(result={"ending": "launch_failed"}),
    },
    checker.no_job_is_removed_without_a_cause: {
        "2.0 was removed": lambda case: case.log[5][1].pop("cause"),
        "3.0 was removed at [6, 1]": lambda case: case.log[5][1].update(jobs=[[3, 0, 0]]),
        "3.0 was removed at [5, 3]": lambda case: case.log[4].append(about("removed", 3, 5)),
    },
    checker.all_views_converge: {
        "copies of the log differ": on_disk(lambda copies: copies["s1"].pop(6)),
        "did not find submission 1": lambda case: case.reads[0].update(found=0),
        "has 3.0 as {'state': 'pending'": lambda case: case.listing["3.0"].update(state="pending"),
        "has 2.0 as None": lambda case: case.listing.pop("2.0"),
        "has 4.0 as": lambda case: case.listing.update({"4.0": row("held")}),
        "leader counts": lambda case: case.counts.update(held=0),
        "did not find submission 2": lambda case: case.reads.append({"read": 2, "found": 0, "refused": "internal"}),
    },
    checker.commits_bear_the_real_time: {
        "commit 6 is 3.0 s ahead": lambda case: case.skew_us.update({6: 3 * SECOND_US}),
        "commit 4 is 3.0 s behind": lambda case: case.skew_us.update({4: -3 * SECOND_US}),
        "commit 1 is 180.0 s behind": lambda case: case.skew_us.update({1: -180 * SECOND_US}),
    },
    checker.no_job_is_stopped_before_its_limit: {
        "1.0#2 was stopped after 110.0 s, and its limit is 120": stopped_on_limit(120, after_s=110),
        "its limit is None": stopped_on_limit(None, after_s=110),
    },
    checker.no_deferred_job_starts_early: {
        "1.0#1 was matched 5.0 s before": deferred_until("1970-01-01T00:00:05+00:00"),
    },
    checker.nobody_is_locked_out: {
        "e was refused as invalid": lambda case: case.sent["e"].update(refused="invalid", message="no"),
        "e was refused as internal": lambda case: case.sent["e"].update(refused="internal", message="no"),
        "a refusal as invalid": refused("invalid"),
        "a refusal as internal": refused("internal"),
        "number 3 of the spool was set aside": refused("internal", spool=3),
    },
}

ALLOWED = {
    "nothing more": lambda case: None,
    "a job on two nodes": widened(),
    "a limit that was reached": stopped_on_limit(120, after_s=120),
    "a deferral that is over": deferred_until("1970-01-01T00:00:00+00:00"),
    "a commit that waited for the bus": stored_after_an_outage,
    "a command that found no room": lambda case: case.sent["e"].update(refused="full", message="no"),
    "a query that found no room": lambda case: case.reads.append({"read": 2, "found": 0, "refused": "full"}),
    "a command in doubt": left_in_doubt,
    "a second copy in the spool": refused("conflict", spool=3),
}


@pytest.mark.parametrize("what", ALLOWED)
def test_sound_evidence_passes(what):
    ALLOWED[what](case := Case())
    assert case.findings() == {check: [] for check in checker.CHECKS}


@pytest.mark.parametrize(("check", "words"), [(check, words) for check in checker.CHECKS for words in DOCTORED[check]])
def test_doctored_evidence_fails(check, words):
    DOCTORED[check][words](case := Case())
    assert words in "\n".join(case.findings()[check])


def test_two_processes_of_one_attempt_are_two_lives():
    trace = "1.0 1 n1 7 10 start\n1.0 1 n1 8 11 start\n1.0 1 n1 7 12 exit=0\n"
    assert lives(trace) == [Life("1.0", 1, "n1", 10, 12, "exit=0"), Life("1.0", 1, "n1", 11, 11, "start")]


def test_only_a_few_commits_that_no_server_was_seen_to_store_go_by_their_own_time():
    archived = {sequence: json.dumps({"time_us": 100 * sequence}) for sequence in range(1, 21)}
    assert times_of_the_unseen(archived, dict.fromkeys(range(1, 20), 0)) == {20: 2000}
    with pytest.raises(AssertionError, match="20 commits"):
        times_of_the_unseen(archived, {})
