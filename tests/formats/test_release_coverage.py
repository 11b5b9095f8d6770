"""The release's recorded log leaves nothing out, by that release's own schema. No code of today's runs here."""

import json
import re
from pathlib import Path

RELEASE = Path(__file__).parent / "release"
SCHEMA = json.loads((RELEASE / "log.schema.json").read_bytes())
COMMITS = [json.loads(line) for line in (RELEASE / "log.jsonl").read_bytes().splitlines()]
EVENTS = [event for commit in COMMITS for event in commit["events"]]

ENVELOPE = ("actor", "reason", "cause")  # of every event alike, so they count once
NEVER_STORED = {
    "Outcome.position",  # only a reply has it
    "Stopping.stop=removal",  # `removed` says that
}


def label(record, field):
    is_event = set(ENVELOPE) <= SCHEMA["$defs"][record]["properties"].keys()
    return f"{'Event' if is_event and field in ENVELOPE else record}.{field}"


def choices(shape):
    """The words that a field may hold, if it is one of a few or a list of such."""
    inner = [*shape.get("anyOf", ()), *filter(None, [shape.get("items")])]
    return [*shape.get("enum", ()), *(word for each in inner for word in choices(each))]


def possible():
    for record, shape in SCHEMA["$defs"].items():
        for field, inner in shape.get("properties", {}).items():
            yield label(record, field)
            if field != "flags" or record == "Terms":  # three records share this list
                yield from (f"{record}.{field}={word}" for word in choices(inner) if word != inner.get("default"))


def used(value, shape):
    """The fields in this value that do not have their default, and the words in them."""
    for alternative in shape.get("anyOf", ()):
        yield from used(value, alternative)
    if isinstance(value, list) and shape.get("items"):
        for item in value:
            yield from used(item, shape["items"])
    if isinstance(value, dict) and shape.get("additionalProperties"):
        for item in value.values():
            yield from used(item, shape["additionalProperties"])
    if isinstance(value, dict) and "$ref" in shape:
        record = shape["$ref"].rpartition("/")[2]
        fields = SCHEMA["$defs"][record].get("properties", {})
        if "type" in fields and value["type"] not in fields["type"]["enum"]:
            return
        for field, item in value.items():
            if item not in (fields[field].get("default"), [], {}):
                yield label(record, field)
                yield from (f"{record}.{field}={word}" for word in (item if isinstance(item, list) else [item]))
                yield from used(item, fields[field])


def missing(commits):
    return set(possible()) - NEVER_STORED - {name for commit in commits for name in used(commit, SCHEMA)}


def test_it_has_every_event_and_every_field_with_a_value_of_its_own():
    assert missing(COMMITS) == set()


def test_an_omission_would_show():
    fewer = [commit for commit in COMMITS if not re.search("late_report|remaps|over_memory", json.dumps(commit))]
    assert {"LateReport.type=late_report", "Transfer.remaps", "Result.ending=over_memory"} <= missing(fewer)


def test_it_has_every_sentence():
    said = {f"{event['type']} {event.get('reason', '')}" for event in EVENTS}
    said |= {f"skipped {skip['reason']}" for event in EVENTS for skip in event.get("outcome", {}).get("skipped", ())}
    patterns = (RELEASE / "sentences.txt").read_text().splitlines()[1:]
    assert [pattern for pattern in patterns if not any(re.fullmatch(pattern, text) for text in said)] == []
