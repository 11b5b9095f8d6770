"""What a run leaves behind, read with nothing of the product's."""

import json
import struct
from collections import defaultdict
from dataclasses import dataclass, field

_RECORD = struct.Struct("<IQQH")  # of a JetStream message block: length, sequence, time, length of the subject
_HAS_HEADERS = 1 << 31
_CHECKSUM_BYTES = 8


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
    """The log on each server's disk, by sequence."""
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

    @classmethod
    def read(cls, folder):
        said = [json.loads(line) for line in (folder / "said.jsonl").read_text().splitlines()]
        stores = {store.name: stored_log(store) for store in sorted((folder / "stores").iterdir())}
        return cls(
            {name: {sequence: stored for sequence, (stored, _) in log.items()} for name, log in stores.items()},
            {sequence: time_us for log in stores.values() for sequence, (_, time_us) in log.items()},
            list({line["token"]: line for line in said if "token" in line}.values()),
            [line for line in said if "read" in line],
            lives((folder / "work" / "trace").read_text()),
            **json.loads((folder / "views.json").read_text()),
        )


def stored_log(store):
    """Each commit's bytes and time, from the files: only a stream's leader answers, and all copies are to be seen."""
    commits = {}
    for block in store.glob("jetstream/*/streams/JOBTRAIL_LOG/msgs/*.blk"):
        data, start = block.read_bytes(), 0
        while start < len(data):
            length, sequence, time_ns, subject_bytes = _RECORD.unpack_from(data, start)
            body, end = start + _RECORD.size + subject_bytes, start + (length & ~_HAS_HEADERS)
            if length & _HAS_HEADERS:
                body += 4 + int.from_bytes(data[body : body + 4], "little")
            commits[sequence], start = (data[body : end - _CHECKSUM_BYTES], time_ns // 1000), end
    return commits


def lives(trace):
    notes = defaultdict(list)
    for job, attempt, node, pid, time_us, word in map(str.split, trace.splitlines()):
        notes[job, int(attempt), node, pid].append((int(time_us), word))
    return [Life(*process[:3], said[0][0], *said[-1]) for process, said in notes.items()]
