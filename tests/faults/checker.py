"""Holds the log against what users were told, what processes did and what the views show.

It imports nothing of the product's, so that a fault in the product's fold cannot hide itself. Each check yields
a sentence for each thing that is wrong.
"""

import hashlib
import json
from collections import Counter, defaultdict
from datetime import datetime
from itertools import combinations, pairwise

from tests.faults.story import ENDS, jobs_of, nodes_of

_EFFECTS = {"submitted", "held", "released", "removed", "edited", "stopping"}
_SECOND_US = 10**6
_SKEW_US = 2 * _SECOND_US  # how far the pool's time may be from real time


def the_chain_holds(evidence, story):
    for server, log in evidence.copies.items():
        previous, writers = "", []
        for expected, (sequence, stored) in enumerate(sorted(log.items()), 1):
            commit = json.loads(stored)
            if sequence != expected or commit["previous"] != previous:
                yield f"on {server}, commit {sequence} does not follow from the one before"
                break
            if commit["writer"] not in writers:
                writers.append(commit["writer"])
            elif commit["writer"] != writers[-1]:
                yield f"on {server}, commit {sequence} is by a controller that had been replaced"
            previous = hashlib.sha256(stored).hexdigest()


def nothing_acknowledged_is_lost(evidence, story):
    touched = defaultdict(set)
    for event in story.of(*_EFFECTS):
        touched[str(event.get("cause"))].update(jobs_of(event))
    for sent in evidence.commands:
        token, logged = sent["token"], story.commands.get(sent["token"])
        if "refused" in sent and logged:
            yield f"{token} was refused, and yet applied at {logged['at']}"
        if "told" not in sent:
            continue
        if not logged:
            yield f"{token} was acknowledged, and is not in the log"
            continue
        outcome = logged["outcome"] | {"position": logged["at"]}
        if not sent["options"].get("spool") and any(outcome[name] != told for name, told in sent["told"].items()):
            yield f"{token} was answered with {sent['told']}, and the log has {outcome}"
        if (count := len(touched[str(logged["at"])])) != outcome["changed"]:
            yield f"{token} claims to have changed {outcome['changed']} jobs, and its events change {count}"


def nothing_is_applied_twice(evidence, story):
    submitted = story.of("submitted")
    for what, names in {
        "the command": [event["reason"] for event in story.of("command") if "reason" in event],
        "the key": [event["key"] for event in submitted if "key" in event],
        "the job id": [job for event in submitted for job in jobs_of(event)],
        "the attempt": [f"{life.job}#{life.attempt} on {life.node}" for life in evidence.lives],
    }.items():
        yield from (f"{what} {name} was used {count} times" for name, count in Counter(names).items() if count > 1)


def the_spool_keeps_its_order(evidence, story):
    places = [event["spool"] for event in story.of("command", "refused") if "spool" in event]
    yield from (f"number {b} of the spool was taken after number {a}" for a, b in pairwise(places) if b <= a)
    spooled = [sent["token"] for sent in evidence.commands if sent["options"].get("spool") and "told" in sent]
    for a, b in pairwise(token for token in spooled if token in story.commands):
        if story.commands[b]["at"] < story.commands[a]["at"]:
            yield f"{b} was spooled after {a}, and applied before it"


def no_job_has_two_live_attempts(evidence, story):
    yield from story.missteps
    by_job = defaultdict(list)
    for life in sorted(evidence.lives, key=lambda life: life.first_us):
        by_job[life.job].append(life)
    for a, b in (pair for lives in by_job.values() for pair in combinations(lives, 2)):
        if a.attempt != b.attempt and b.first_us <= a.last_us:
            yield f"attempts {a.attempt} and {b.attempt} of {a.job} ran at once"


def no_share_is_leaked_or_doubled(evidence, story):
    ends, ready = story.by_attempt(*ENDS), story.by_share("share_ready")
    ended, heads = defaultdict(list), {(life.job, life.attempt, life.node): life for life in evidence.lives}
    for event in story.of("share_ended"):
        ended[*jobs_of(event), event["attempt"][2]].append(event)
    for (job, attempt), match in story.by_attempt("matched").items():
        head, *others = nodes = nodes_of(match)
        if not (end := ends.get((job, attempt))):
            yield f"{job}#{attempt} still holds {nodes}, with the pool at rest"
            continue
        shares = sorted((event["node"], event["at"] < end["at"]) for event in ended[job, attempt])
        if shares != [(node, True) for node in sorted(nodes) if others]:
            yield f"{job}#{attempt} had {nodes}, and not each of them ended once before it did"
        for node in others if (life := heads.get((job, attempt, head))) else ():
            if (job, attempt, node) not in ready or life.first_us < ready[job, attempt, node]["stored_us"]:
                yield f"{job}#{attempt} began before {node} was ready"


def processes_did_what_the_log_says(evidence, story):
    matches, ends = story.by_attempt("matched"), story.by_attempt(*ENDS)
    share_ends = story.by_share("share_ended")
    last_words = {(life.job, life.attempt, life.node): life.last_word for life in evidence.lives}
    for life in evidence.lives:
        match, end = matches.get((life.job, life.attempt)), ends.get((life.job, life.attempt))
        end = share_ends.get((life.job, life.attempt, life.node), end)
        if not match or life.node not in nodes_of(match) or life.first_us < match["stored_us"]:
            yield f"{life.job}#{life.attempt} ran on {life.node} without having been matched to it"
        elif end and life.last_us > end["stored_us"]:
            yield f"{life.job}#{life.attempt} outlived its end in the log by {life.last_us - end['stored_us']:,} µs"
    for (job, attempt), end in ends.items():
        result, word = end["result"], last_words.get((job, attempt, end["node"]))
        if result["ending"] == "exited" and word != f"exit={result['exit_code']}":
            yield f"{job}#{attempt} exited with {result['exit_code']} by the log, and its last word was {word}"
        elif result["ending"] == "launch_failed":
            yield f"{job}#{attempt} could have run, and was not launched: {result.get('error')}"


def no_job_is_removed_without_a_cause(evidence, story):
    asked = {sent["token"]: sent["target"] for sent in evidence.commands if sent["verb"] == "remove"}
    targets = {str(logged["at"]): asked[token] for token, logged in story.commands.items() if token in asked}
    for event in story.of("removed"):
        for job in jobs_of(event):
            if targets.get(str(event.get("cause"))) not in (job, job.partition(".")[0]):
                yield f"{job} was removed at {event['at']}, and nobody had asked for that"


def all_views_converge(evidence, story):
    if any(a != b for a, b in pairwise(evidence.copies.values())):
        sizes = {server: len(log) for server, log in evidence.copies.items()}
        yield f"the servers' copies of the log differ; their lengths are {sizes}"
    for read in evidence.reads:
        if not read["found"] and read.get("refused") != "full":
            yield f"a query did not find submission {read['read']}, which had been acknowledged"
    jobs = {
        name: {"state": job.state, "attempts": job.attempts, "priority": job.priority}
        for name, job in story.jobs.items()
    }
    for view, listing in evidence.listings.items():
        for name in sorted(jobs.keys() | listing.keys()):
            if listing.get(name) != jobs.get(name):
                yield f"{view} has {name} as {listing.get(name)}, and the log as {jobs.get(name)}"
    states = Counter(job.state for job in story.jobs.values())
    counts = {"live": states["pending"] + states["running"] + states["held"], "held": states["held"]}
    for controller, counted in evidence.counts.items():
        if counted != counts:
            yield f"{controller} counts {counted}, and the log {counts}"


def commits_bear_the_real_time(evidence, story):
    """A commit is made after the one before it was stored. It can wait out an outage before it is stored itself."""
    for sequence, stored in sorted(max(evidence.copies.values(), key=len).items()):
        time_us, latest_us = json.loads(stored)["time_us"], evidence.stored_us[sequence]
        earliest_us = evidence.stored_us.get(sequence - 1, latest_us)
        if time_us > latest_us + _SKEW_US:
            yield f"commit {sequence} is {(time_us - latest_us) / _SECOND_US:,.1f} s ahead of real time"
        elif time_us < earliest_us - _SKEW_US:
            yield f"commit {sequence} is {(earliest_us - time_us) / _SECOND_US:,.1f} s behind real time"


def no_job_is_stopped_before_its_limit(evidence, story):
    asked, matches = _options_by_job(evidence, story), story.by_attempt("matched")
    for (job, attempt), stopping in story.by_attempt("stopping").items():
        if stopping["stop"] == "time_limit" and (match := matches.get((job, attempt))):
            ran_us, limit_s = stopping["stored_us"] - match["stored_us"], asked[job].get("time")
            if limit_s is None or ran_us < limit_s * _SECOND_US - _SKEW_US:
                yield f"{job}#{attempt} was stopped after {ran_us / _SECOND_US:.1f} s, and its limit is {limit_s}"


def no_deferred_job_starts_early(evidence, story):
    asked = _options_by_job(evidence, story)
    for (job, attempt), match in story.by_attempt("matched").items():
        if begin := asked[job].get("begin"):
            early_us = datetime.fromisoformat(begin).timestamp() * _SECOND_US - match["stored_us"]
            if early_us > _SKEW_US:
                yield f"{job}#{attempt} was matched {early_us / _SECOND_US:,.1f} s before its time"


def nobody_is_locked_out(evidence, story):
    """Every command of the workload is legal, and a spooled one can conflict only with a copy of itself."""
    for sent in evidence.commands:
        if sent.get("refused") in ("invalid", "internal"):
            yield f"{sent['token']} was refused as {sent['refused']}: {sent['message']}"
    for event in story.of("refused"):
        if "spool" in event and event["code"] != "conflict":
            yield f"number {event['spool']} of the spool was set aside as {event['code']}: {event['reason']}"
        elif event["code"] in ("invalid", "internal"):
            yield f"the log has a refusal as {event['code']} at {event['at']}: {event['reason']}"


def _options_by_job(evidence, story):
    """As the user gave them, and not as the log has them."""
    logged = [sent for sent in evidence.commands if sent["token"] in story.commands]
    options = {str(story.commands[sent["token"]]["at"]): sent["options"] for sent in logged}
    submitted = story.of("submitted")
    return defaultdict(dict, {job: options.get(str(it.get("cause")), {}) for it in submitted for job in jobs_of(it)})


CHECKS = (
    the_chain_holds,
    nothing_acknowledged_is_lost,
    nothing_is_applied_twice,
    the_spool_keeps_its_order,
    no_job_has_two_live_attempts,
    no_share_is_leaked_or_doubled,
    processes_did_what_the_log_says,
    no_job_is_removed_without_a_cause,
    all_views_converge,
    commits_bear_the_real_time,
    no_job_is_stopped_before_its_limit,
    no_deferred_job_starts_early,
    nobody_is_locked_out,
)


def findings(evidence, story):
    """For each check, what it found wrong."""
    return {check: list(check(evidence, story)) for check in CHECKS}
