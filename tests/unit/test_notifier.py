"""The notifier's pure part, on the events of the real core."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from jobtrail.events.catalog import Completed, NodeQuarantined, Removed, Reopened
from jobtrail.events.commands import Edit, Hold, Part, Release, Remove, Requeue
from jobtrail.events.commit import Entry, Tip
from jobtrail.events.dags import COLUMNS, Dag, StepRow, StepTerms
from jobtrail.events.ids import AttemptId, Position, Span
from jobtrail.events.policy import Notifications
from jobtrail.events.spec import Dependency, Rules, SpecChange, Sweep
from jobtrail.events.workers import Heartbeat, Result
from jobtrail.services.notifier import outbox, store
from jobtrail.services.notifier.fold import Fold, Start
from jobtrail.services.notifier.notices import MOST_LISTED, Bundle, Notice
from jobtrail.services.notifier.outbox import Outbox, Route
from tests.support.rig import jobs, spec, wide

SITE = Notifications("mailto://smtp.example.org", "example.org", admin_mailboxes=("ops",), large_removal=10)
ROUTE, OTHER = Route("ana", "mailbox", "ana@example.org"), Route("bo", "mailbox", "bo@example.org")
DONE = Notice("completed", "done")


class Notifier:
    """Folds a rig's log. It is saved and loaded at each step, as if it were killed there."""

    def __init__(self, rig, folder):
        self._rig, self._folder, self._read = rig, folder, 0
        self.fold = Fold(Start(), Outbox())

    def follow(self):
        entries, self._read = self._rig.entries[self._read :], len(self._rig.entries)
        self.fold.apply(entries, Tip(), {span.submission: "ana" for span in self.fold.strangers(entries)})
        with closing(store.Store(self._folder)) as file:
            file.load()
            file.save(self.fold)
            self.fold = file.load()

    def told(self):
        """The address and the notice of all that is new."""
        self.follow()
        found = []
        for route, queue in self.fold.outbox.queues.items():
            found += [(route.address, notice) for notice in queue.waiting.listed]
        self.fold.outbox.follow_policy(lambda _: False)
        return found

    def headlines(self):
        return [notice.headline for _, notice in self.told()]


@pytest.fixture
def notifier(rig, tmp_path):
    rig.add_users("ana")
    rig.apply(notifications=SITE)
    rig.join_many(1, cpus=16)
    return Notifier(rig, tmp_path)


def submit(rig, notify, array=None, hold=False, **fields):
    return rig.submit(spec(notify=tuple(notify.split()), **fields), "ana", array=array, hold=hold)


@pytest.mark.parametrize(
    ("notify", "exit_code", "expected"),
    [
        ("end", 0, ["completed"]),
        ("end", 1, ["failed"]),
        ("fail", 0, []),
        ("end fail", 1, ["failed"]),
        ("begin end", 0, ["has begun", "completed"]),
        ("requeue hold", 1, []),
    ],
)
def test_a_job_is_told_what_it_asks_for(rig, notifier, notify, exit_code, expected):
    rig.finish(submit(rig, notify), exit_code)
    assert notifier.headlines() == [f"job 1 (job) of ana {what}" for what in expected]
    assert notifier.fold.submissions == {}


def test_nothing_is_kept_of_jobs_that_ask_for_nothing(rig, notifier):
    submit(rig, "", array="1-1000")
    assert (notifier.told(), notifier.fold.submissions) == ([], {})


def test_an_array_begins_once_and_ends_in_one_digest(rig, notifier):
    submit(rig, "begin end fail", array="0-9")
    for index in range(9):
        rig.finish(f"1.{index}", 0 if index < 2 else index)
        assert notifier.headlines() == ["submission 1 (job) of ana has begun"] * (index == 0)
    rig.do(Remove(jobs("1.9")), "ana")
    rig.finish("1.9", None, "stopped")
    [(_, digest)] = notifier.told()
    assert digest.headline.endswith("has ended: 7 failed, 1 removed, 2 completed")
    sentences = [f"1.{index} failed on n1: exit code {index}" for index in range(2, 7)]
    assert list(digest.details[:-1]) == [*sentences, "and 3 more that did not complete"]


def test_a_failure_names_all_the_nodes_as_why_does(rig, notifier):
    rig.join_many(1, first=2)
    rig.finish(rig.submit(wide(nodes=2, notify=("fail",)), "ana"), 3)
    [(_, notice)] = notifier.told()
    assert notice.details[0] in ("1.0 failed on n[1-2]: exit code 3", "1.0 failed on n[2,1]: exit code 3")


@pytest.mark.parametrize(("actor", "count"), [("ana", 0), ("root", 1)])
def test_a_removal_is_a_failure_unless_it_is_the_owners(rig, notifier, actor, count):
    rig.do(Remove(jobs(submit(rig, "fail", hold=True))), actor)
    assert notifier.headlines() == ["job 1 (job) of ana was removed"] * count


def test_a_submission_that_cannot_go_on_is_told_once_until_a_person_acts(rig, notifier):
    submit(rig, "end", array="0-1", rules=Rules(on_exit_hold="ExitCode == 1"))
    rig.finish("1.0", 1)
    assert notifier.told() == []
    rig.finish("1.1")
    [(_, notice)] = notifier.told()
    assert notice.headline.endswith("is held, and cannot go on") and notice.details[0].startswith("1.0 is held by")
    rig.do(Hold(jobs(1)))
    assert notifier.told() == []
    rig.do(Release(jobs(1)))
    rig.pass_time(5)
    rig.finish("1.0", 1)
    assert notifier.headlines() == [notice.headline]


def test_a_failed_dependency_is_told_to_who_waits_for_the_end(rig, notifier):
    submit(rig, "")
    submit(rig, "end", after=(Dependency("ok", "1"),))
    rig.finish(1, 1)
    assert notifier.headlines() == ["job 2 (job) of ana is held, and cannot go on"]


def submit_dag(rig, **first):
    """The steps `fit` and then `plot`, of which only the second asks for notices."""
    sweep = Sweep(COLUMNS, [StepRow("fit", before=(1,)).texts(), StepRow("plot", after=(1,)).texts()])
    plot = Part(spec(step=StepTerms(), notify=("end",)), array="1")
    rig.submit(spec(**{"step": StepTerms()} | first), "ana", sweep=sweep, parts=(plot,), dag=Dag("/work/flow.dag"))


def test_a_dag_whose_step_is_retried_ends_once_and_well(rig, notifier):
    submit_dag(rig, step=StepTerms(retries=1))
    for job, exit_code in (("1.0", 1), ("1.0", 0), ("1.1", 0)):
        assert notifier.told() == []
        rig.finish(job, exit_code)
    [(_, digest)] = notifier.told()
    assert (digest.headline, digest.details[:-1]) == ("DAG 1 (flow.dag) of ana completed", ("its jobs: 2 completed",))


def test_a_dag_that_fails_names_its_steps(rig, notifier):
    submit_dag(rig)
    notifier.follow()
    rig.finish("1.0", 2)
    [(_, digest)] = notifier.told()
    assert digest.headline == "DAG 1 (flow.dag) of ana failed, with exit code 1"
    assert digest.details[1:3] == (
        "1.0 (step fit) failed on n1: exit code 2",
        "1.1 (step plot) was removed by rule:dag: the step fit failed",
    )
    assert notifier.fold.submissions == {}


def test_a_stuck_dag_names_the_hold_that_stops_it(rig, notifier):
    submit_dag(rig, rules=Rules(on_exit_hold="true"))
    rig.finish("1.0", 1)
    [(_, notice)] = notifier.told()
    assert notice.headline.endswith("cannot go on")
    assert notice.details[0].startswith("1.0 (step fit) is held by rule:on_exit_hold")


def test_a_job_that_is_reopened_ends_again(rig, notifier):
    rig.finish(submit(rig, "end"), 1)
    reopened = Reopened((Span(1, 0, 0),), "ana", spec(notify=("end",)), attempts=1)
    completed = Completed(AttemptId(1, 0, 2), "n1", Result("exited", 0))
    rig.entries.extend(Entry(Position(99, at), rig.now_us, event) for at, event in enumerate((reopened, completed)))
    assert [notice.kind for _, notice in notifier.told()] == ["failed", "completed"]


def test_only_the_holds_of_others_are_news(rig, notifier):
    submit(rig, "hold", hold=True)
    assert notifier.told() == []
    rig.do(Hold(jobs(1), reason="the disk is full"))
    [(_, notice)] = notifier.told()
    assert notice.details[0] == "1.0 is held by root: the disk is full"


@pytest.mark.parametrize(("array", "count"), [(None, 2), ("0-1", 1)])
def test_only_the_first_requeue_of_an_array_is_told(rig, notifier, array, count):
    submit(rig, "requeue", array=array)
    for _ in range(2):
        rig.start("1.0")
        rig.do(Requeue(jobs("1.0")), "ana")
        rig.finish("1.0", None, "stopped")
    assert [notice.kind for _, notice in notifier.told()] == ["requeued"] * count


@pytest.mark.parametrize(("before", "after", "count"), [("", ("end",), 1), ("end", (), 0)])
def test_an_edit_changes_what_is_told(rig, notifier, before, after, count):
    submit(rig, before, hold=True)
    notifier.follow()
    rig.do(Edit(jobs(1), SpecChange(notify=after)))
    rig.do(Release(jobs(1)), "ana")
    rig.finish(1)
    assert [address for address, _ in notifier.told()] == ["ana@example.org"] * count


def test_mail_goes_to_allowed_mailboxes_and_else_to_the_owner(rig, notifier):
    rig.apply(notifications=replace(SITE, allowed_domains=("Example.net",), job_webhooks=("env:HOOK",)))
    named = "bo", "bo@EXAMPLE.org", "cy@example.net", "eve@example.com", "eve@sub.example.net"
    rig.finish(submit(rig, "end", notify_to=named))
    addresses = [address for address, _ in notifier.told()]
    assert sorted(addresses) == ["ana@example.org", "bo@example.org", "cy@example.net", "env:HOOK"]


def test_a_new_mailbox_for_each_job_is_no_way_round_the_bound(rig, notifier):
    for number in range(60):
        rig.finish(submit(rig, "end", notify_to=(f"m{number}",)))
    addresses = [address for address, _ in notifier.told()]
    assert (len(set(addresses)), addresses.count("ana@example.org")) == (outbox.MOST_MAILBOXES_PER_OWNER + 1, 40)


@pytest.mark.parametrize(("age_s", "told"), [(5, [2, 3]), (3600, [3])])
def test_a_first_start_tells_no_old_history(rig, tmp_path, age_s, told):
    rig.add_users("ana")
    rig.join_many(1)
    rig.finish(submit(rig, "end"))
    rig.apply(notifications=SITE)
    rig.finish(submit(rig, "end"))
    submit(rig, "end")
    notifier = Notifier(rig, tmp_path)
    notifier.fold.start = Start(len(rig.commits), rig.now_us + age_s * 10**6)
    rig.finish(3)
    assert notifier.headlines() == [f"job {number} (job) of ana completed" for number in told]


def test_what_waits_for_a_receiver_is_dropped_with_it(rig, notifier):
    rig.apply(notifications=replace(SITE, job_webhooks=("env:HOOK",)))
    rig.finish(submit(rig, "end"))
    rig.apply(notifications=SITE)
    assert [address for address, _ in notifier.told()] == ["ana@example.org"]


def test_admins_hear_of_a_lost_node_and_not_of_one_that_is_shut_down(rig, notifier):
    rig.join_many(1, first=2)
    rig.hear("n2", Heartbeat(rig.state.nodes["n2"].incarnation, (), leaving=True))
    with rig.round() as draft:
        rig.core.expire(draft, "n1")
    assert [(address, notice.headline) for address, notice in notifier.told()] == [
        ("ops@example.org", "node n1 is lost")
    ]


def test_admins_hear_of_quarantines_and_of_what_the_pools_rules_remove(rig, notifier):
    removal = Removed((Span(7, 0, 5),), actor="rule:pool.periodic_remove")
    events = [NodeQuarantined("n1", 0, (), "ana", reason="it fails jobs"), removal, removal, removal]
    notifier.follow()
    notifier.fold.apply([Entry(Position(99, at), 0, event) for at, event in enumerate(events)], Tip(), {})
    expected = ["node n1 is quarantined for ana", "rule:pool.periodic_remove has removed 12 jobs or more"]
    assert notifier.headlines() == expected


def test_ten_thousand_notices_in_an_hour_are_a_few_messages_that_count_them_all():
    box, sizes = Outbox(), []
    for step in range(11_000):
        if step < 10_000:
            box.add(ROUTE, DONE)
        for route in box.due(step * 0.36, 300):
            box.take(route, step * 0.36, 300)
            sizes.append(len(box.queues[route].sending))
            box.done(route)
    assert (sizes[: outbox.BURST], len(sizes), sum(sizes)) == ([1] * outbox.BURST, outbox.BURST + 12, 10_000)
    assert (box.due(10**6, 300), box.queues) == ([], {})


def test_a_full_message_keeps_the_failures():
    bundle = Bundle()
    for notice in [DONE] * 100 + [Notice("failed", "broke")]:
        bundle.add(notice)
    subject, body, tone = bundle.message()
    assert (subject, tone) == ("[jobtrail] 101 notices: 1 failed, 100 completed", "failure")
    assert "broke" in body and f"{101 - MOST_LISTED} more are not listed" in body


def test_a_message_is_tried_ever_more_rarely_and_holds_up_no_other_route():
    box, times = Outbox(), []
    box.add(ROUTE, DONE)
    for now_s in range(2 * 86_400):
        if box.due(now_s, 300) == [ROUTE]:
            assert box.take(ROUTE, now_s, 300).body == "done"
            times.append(now_s)
            if box.is_spent(ROUTE):
                break
            box.add(ROUTE, Notice("began", "later"))
    assert (times[:5], len(times), round(times[-1] / 86_400)) == ([0, 1, 3, 7, 15], outbox.MOST_TRIES, 1)
    box.add(OTHER, DONE)
    assert box.due(now_s, 300) == [OTHER]


def test_a_clock_that_is_set_back_stops_no_route_for_long():
    box = Outbox()
    box.add(ROUTE, DONE)
    box.take(ROUTE, 10**9, 300)
    assert (box.due(0, 300), box.due(3600, 300)) == ([], [ROUTE])


@pytest.mark.parametrize("text", ["a\r\nBcc: x", "a\u2028b\x85c\x00", "\u202egnp.exe", "=?utf-8?q?=0A?=", "x" * 9999])
def test_any_text_is_one_short_line(text):
    bundle = Bundle()
    bundle.add(Notice("failed", text, (text,)))
    subject, body, _ = bundle.message()
    assert subject.isprintable() and "=?" not in subject and len(subject) < 250
    assert [line.isprintable() for line in body.splitlines()] == [True, True]


def test_a_damaged_file_is_begun_anew(tmp_path):
    (tmp_path / store.FILE_NAME).write_bytes(b"no database" * 100)
    with closing(store.Store(tmp_path)) as file:
        assert file.load() is None
        file.save(Fold(Start(7), Outbox()))
        assert file.load().start == Start(7)
