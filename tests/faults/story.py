"""The checker's own fold of the log, which shares no code with the product's."""

import json
from dataclasses import dataclass, field

ENDS = {"completed": "completed", "failed": "failed", "requeued": None, "stopped": None}


@dataclass
class Job:
    priority: int
    attempts: int = 0
    running: bool = False
    holds: set = field(default_factory=set)
    fate: str | None = None

    @property
    def state(self):
        return "running" if self.running else self.fate or ("held" if self.holds else "pending")


class Story:
    """The events that count, each with its position `at` and its real time `stored_us`, and the jobs after them."""

    def __init__(self, evidence):
        self.events, unfinished, writer = [], [], None
        for sequence, stored in sorted(max(evidence.copies.values(), key=len).items()):
            commit = json.loads(stored)
            if commit["writer"] != writer:
                unfinished, writer = [], commit["writer"]
            for index, event in enumerate(commit["events"]):
                unfinished.append(event | {"at": [sequence, index], "stored_us": evidence.stored_us[sequence]})
            if not commit.get("more"):
                self.events += unfinished
                unfinished = []
        self.commands = {event.get("reason"): event for event in self.of("command")}
        self.jobs, self.missteps = {}, []
        for event in self.events:
            for name in jobs_of(event):
                self._step(name, event)

    def of(self, *types):
        return [event for event in self.events if event["type"] in types]

    def by_attempt(self, *types):
        return {(*jobs_of(event), event["attempt"][2]): event for event in self.of(*types)}

    def by_share(self, *types):
        return {(*jobs_of(event), event["attempt"][2], event["node"]): event for event in self.of(*types)}

    def _step(self, name, event):
        kind, job = event["type"], self.jobs.get(name)
        if kind == "submitted":
            self.jobs[name] = Job(event["spec"].get("priority", 0))
        elif job is None:
            self.missteps.append(f"{name} is {kind} at {event['at']}, and was never submitted")
        elif kind == "matched":
            if job.state != "pending" or event["attempt"][2] != job.attempts + 1:
                self.missteps.append(f"{name} is matched at {event['at']}, {job.state} after {job.attempts} attempts")
            job.running, job.attempts = True, event["attempt"][2]
        elif kind in ENDS:
            if not job.running or event["attempt"][2] != job.attempts:
                self.missteps.append(f"{name} is {kind} at {event['at']}, by an attempt that is not live")
            job.running, job.fate = False, job.fate or ENDS[kind]
        elif kind == "held":
            job.holds.add(event["kind"])
        elif kind == "released":
            job.holds -= set(event["kinds"])
        elif kind == "edited":
            job.priority = event["spec"].get("priority", 0)
        elif kind == "removed":
            job.fate = job.fate or "removed"


def nodes_of(match):
    """The head first."""
    return [share["node"] for share in match["allocations"]]


def jobs_of(event):
    if "attempt" in event:
        return ["{}.{}".format(*event["attempt"])]
    return [f"{number}.{index}" for number, first, last in event.get("jobs", ()) for index in range(first, last + 1)]
