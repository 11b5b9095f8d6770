"""What a run leaves behind, read with nothing of the product's."""

import hashlib
import json
import lzma
import struct
from collections import defaultdict
from dataclasses import dataclass, field

BLOCKS = "jetstream/*/streams/JOBTRAIL_LOG/msgs/*.blk"

_RECORD = struct.Struct("<IQQH")  # of a JetStream message block: length, sequence, time, length of the subject
_HAS_HEADERS = 1 << 31
_CHECKSUM_BYTES = 8
_NOT_A_MESSAGE = 3 << 62  # the bits of a sequence by which a record says that another is gone
_MOST_UNSEEN = 10


@dataclass
class Life:
    """One process of a job, by its own account."""

    job: str
    attempt: int
    node: str
    first_us: int
    last_us: int
    last_word: str


@dataclass
class Evidence:
    copies: dict[str, dict[int, bytes]]
    """The log on each server's disk and in the archive, by sequence. Each has from the others what it never held."""
    stored_us: dict[int, int]
    """When the bus took each commit. No server's clock is ever stepped, so this is real time."""
    commands: list[dict]
    """What users sent, each user's in order. With `told`, `refused` or `doubt`, unless the user died first."""
    reads: list[dict]
    """How many jobs a query found, of a submission that had been acknowledged."""
    lives: list[Life]
    listings: dict[str, dict[str, dict]] = field(default_factory=dict)
    """For each view of the projector's, every job once the pool had come to rest."""
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each controller, how many jobs it then took to be `live` and `held`."""
    archiver_runs: dict[str, int] = field(default_factory=dict)
    """How many ended in each way."""

    @classmethod
    def read(cls, folder):
        said = [json.loads(line) for line in (folder / "said.jsonl").read_text().splitlines()]
        stores = {
            store.name: stored_log([folder / "kept" / store.name, *store.glob(BLOCKS)])
            for store in sorted((folder / "stores").iterdir())
        }
        archived = archived_log(folder / "archive")
        copies = {
            name: archived | {sequence: stored for sequence, (stored, _) in log.items()} for name, log in stores.items()
        }
        seen_us = {sequence: time_us for log in stores.values() for sequence, (_, time_us) in log.items()}
        return cls(
            copies | {"the archive": max(copies.values(), key=len) | archived},
            seen_us | times_of_the_unseen(archived, seen_us),
            list({line["token"]: line for line in said if "token" in line}.values()),
            [line for line in said if "read" in line],
            lives((folder / "work" / "trace").read_text()),
            **json.loads((folder / "views.json").read_text()),
            archiver_runs=json.loads((folder / "archiver.json").read_text()),
        )


def records(data):
    """Those that are whole, of a block that may still be written."""
    start = 0
    while start + _RECORD.size <= len(data):
        end = start + (_RECORD.unpack_from(data, start)[0] & ~_HAS_HEADERS)
        if not start < end <= len(data):
            return
        yield data[start:end]
        start = end


def stored_log(blocks):
    """Each commit's bytes and time, from the files: only a stream's leader answers, and all copies are to be seen."""
    commits = {}
    for record in (record for block in blocks for record in records(block.read_bytes())):
        length, sequence, time_ns, subject_bytes = _RECORD.unpack_from(record)
        body = _RECORD.size + subject_bytes
        if length & _HAS_HEADERS:
            body += 4 + int.from_bytes(record[body : body + 4], "little")
        if sequence and not sequence & _NOT_A_MESSAGE:
            commits[sequence] = record[body:-_CHECKSUM_BYTES], time_ns // 1000
    return commits


def archived_log(archive):
    """Each commit's bytes, by the format that the manual gives."""
    commits, previous = {}, ""
    for segment in sorted(archive.glob("*.segment")):
        lines = lzma.decompress(segment.read_bytes().partition(b"\n")[2]).split(b"\n")
        for sequence, line in enumerate(lines, int(segment.name.partition("-")[0])):
            commits[sequence] = line.replace(b'"previous":0', f'"previous":"{previous}"'.encode(), 1)
            previous = hashlib.sha256(commits[sequence]).hexdigest()
    return commits


def times_of_the_unseen(archived, seen_us):
    """Their own times, for the few commits that were stored and trimmed between two looks at the servers' files."""
    unseen = archived.keys() - seen_us.keys()
    assert len(unseen) <= _MOST_UNSEEN, f"no server was seen to store {len(unseen)} commits"
    return {sequence: json.loads(archived[sequence])["time_us"] for sequence in unseen}


def lives(trace):
    notes = defaultdict(list)
    for job, attempt, node, pid, time_us, word in map(str.split, trace.splitlines()):
        notes[job, int(attempt), node, pid].append((int(time_us), word))
    return [Life(*process[:3], said[0][0], *said[-1]) for process, said in notes.items()]
