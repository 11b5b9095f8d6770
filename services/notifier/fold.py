"""From the log's events to notices in the outbox. Nothing is kept of a submission that asks for none."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import groupby

from msgspec import Struct

from jobtrail.events.catalog import AttemptEvent, Edited, JobsEvent, PolicyApplied, Submitted
from jobtrail.events.commit import Entry, Tip
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.policy import Notifications
from jobtrail.services.notifier import routing
from jobtrail.services.notifier.alerts import alerts
from jobtrail.services.notifier.outbox import Outbox
from jobtrail.services.notifier.submissions import News, Submission, by_submission, changes_wishes

_JUST_NOW_US = 600 * SECOND_US


class Start(Struct, frozen=True):
    """Where the log ended, and when, as a notifier first ran. What lies before is folded, and not told."""

    sequence: int = 0
    time_us: int = 0


class Fold:
    """The notifier's view of the log."""

    def __init__(
        self,
        start: Start,
        outbox: Outbox,
        tip: Tip | None = None,
        settings: Notifications | None = None,
        submissions: Iterable[Submission] = (),
    ) -> None:
        self.start, self.outbox, self.settings = start, outbox, settings
        self.tip = tip or Tip()
        self.submissions = {submission.id: submission for submission in submissions}
        self.changed: set[int] = set()
        """The submissions that differ from what is stored."""
        self.changed_steps: set[int] = set()
        """Those of them whose steps' names do."""
        self._silent_parts: list[Submitted] = []
        """The events so far of the latest submit, none of which has asked for notices. A later one may."""

    def strangers(self, entries: list[Entry]) -> list[Span]:
        """Jobs that an edit gives their first wish. The edit does not name their owner, whom `apply` must be told."""
        edits = (entry.event for entry in entries if isinstance(entry.event, Edited))
        wishing = (edit for edit in edits if edit.spec.notify and changes_wishes(edit))
        return [edit.jobs[0] for edit in wishing if edit.jobs[0].submission not in self.submissions]

    def apply(self, entries: list[Entry], tip: Tip, owners: Mapping[int, str]) -> None:
        """Folds the log up to `tip`.

        `entries` are the whole commits up to `tip`, and `owners` those of their strangers' submissions.
        """
        for _, alike in groupby(entries, lambda entry: entry.time_us):
            self._apply_commit(list(alike), owners)
        self.tip = tip

    def _apply_commit(self, commit: list[Entry], owners: Mapping[int, str]) -> None:
        touched: set[int] = set()
        for entry in commit:
            event = entry.event
            if isinstance(event, PolicyApplied):
                self._configure(event.policy.notifications, entry)
            elif isinstance(event, Submitted | Edited):
                self._note_wishes(event, entry, owners)
            if self.submissions and isinstance(event, JobsEvent | AttemptEvent):
                touched.update(self._advance(event, entry))
        self._silent_parts.clear()
        for number in sorted(touched & self.submissions.keys()):
            self._post(self.submissions[number].settle(), commit[-1])
        self.changed |= touched

        if (settings := self._settings_for(commit[-1])) and (routes := routing.for_admins(settings)):
            for notice in alerts(commit, settings.large_removal):
                for route in routes:
                    self.outbox.add(route, notice)

    def _configure(self, settings: Notifications | None, entry: Entry) -> None:
        # A notifier takes a moment to start, and the jobs that end meanwhile are not old history.
        if settings and not self.settings and entry.time_us > self.start.time_us - _JUST_NOW_US:
            self.start = Start(min(self.start.sequence, entry.position.sequence), self.start.time_us)
        if settings != self.settings:
            self.settings = settings
            self.outbox.follow_policy(partial(routing.is_served, settings))

    def _note_wishes(self, event: Submitted | Edited, entry: Entry, owners: Mapping[int, str]) -> None:
        """Begins to keep the event's submission, if this is its first wish."""
        number = event.jobs[0].submission
        if number in self.submissions:
            return
        if isinstance(event, Edited):
            if event.spec.notify and changes_wishes(event) and number in owners:
                self.submissions[number] = _first_seen(
                    event, owners[number], "" if event.spec.step else event.spec.title
                )
            return
        if self._silent_parts and self._silent_parts[0].jobs[0].submission != number:
            self._silent_parts.clear()
        if not event.spec.notify:
            self._silent_parts.append(event)
            return
        self.submissions[number] = _first_seen(event, event.owner, event.title)
        for part in self._silent_parts:
            self._advance(part, entry)
        self._silent_parts.clear()

    def _advance(self, event: JobsEvent | AttemptEvent, entry: Entry) -> list[int]:
        """Gives the submissions that the event was about."""
        touched = []
        for number, spans in by_submission(event).items():
            if submission := self.submissions.get(number):
                self._post(submission.apply(event, spans, entry.time_us), entry)
                touched.append(number)
                if submission.steps and (submission.is_over or (isinstance(event, Submitted) and event.dag)):
                    self.changed_steps.add(number)
                if submission.is_over:
                    del self.submissions[number]
        return touched

    def _post(self, all_news: Iterable[News], entry: Entry) -> None:
        for notice, owner, wishes in all_news:
            if settings := self._settings_for(entry):
                for route in routing.for_jobs(settings, owner, wishes, self.outbox.has_room_for):
                    self.outbox.add(route, notice)

    def _settings_for(self, entry: Entry) -> Notifications | None:
        """The settings that apply to an event, or None if nothing is to be told of it."""
        return self.settings if entry.position.sequence > self.start.sequence else None


def _first_seen(event: Submitted | Edited, owner: str, name: str) -> Submission:
    is_part = type(event) is not Submitted and event.spec.task_id_offset is not None
    return Submission(event.jobs[0].submission, owner, name, bool(event.spec.step), is_part)
