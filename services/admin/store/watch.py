"""Looks at the store of a running bus: notes the blocks that have been sealed, and keeps a copy of damaged ones."""

import logging
import time
from pathlib import Path

import anyio
from anyio import to_thread

from jobtrail.events.errors import LogDamaged
from jobtrail.events.transport.ticks import next_tick
from jobtrail.services.admin.store import assignments, damage, layout, notes, records
from jobtrail.services.admin.store.guard import Guard
from jobtrail.services.admin.store.layout import Block, Stream
from jobtrail.services.admin.store.notes import Note

_PERIOD_S = 6
_REST_PER_WORK = 9  # checking records is slow, and may take a tenth of a core at most

_log = logging.getLogger("jobtrail.pool")


class Watch:
    """The guard's periodic look at a store whose server runs."""

    def __init__(self, guard: Guard) -> None:
        self._guard, self._store = guard, guard.store
        self._changed_ns = {block: self._change_time_ns(block) for block in guard.unchanged}
        """When each block had last been written to, as of our last look at it."""
        self._block_counts: dict[Stream, int] = {}
        self._warned: set[str] = set()

    async def until_log_is_cut(self) -> None:
        """Looks again and again, until the only copy of the log has lost records. The bus must then be stopped."""
        while True:
            try:
                await self.look()
            except LogDamaged:
                return
            except OSError as error:
                _log.warning("cannot look after %s: %s", self._store, error)
            await next_tick(_PERIOD_S)

    async def look(self) -> None:
        self._report()
        if self._guard.is_replicated:
            await to_thread.run_sync(assignments.save, self._store)
        for stream in layout.streams(self._store):
            if self._is_flooded(stream, blocks := stream.blocks()):
                continue
            for block in blocks:
                is_sealed = block != blocks[-1]
                if not is_sealed and (self._guard.is_replicated or not block.is_of_blobs):
                    continue  # a start checks only a single server's blobs itself, and a note spares it that
                if (changed_ns := self._change_time_ns(block)) != self._changed_ns.get(block):
                    began_s = time.monotonic()
                    await to_thread.run_sync(self._check, block, is_sealed)
                    if is_sealed:
                        self._changed_ns[block] = changed_ns
                    worked_s = time.monotonic() - began_s
                    self._report()
                    await anyio.sleep(_REST_PER_WORK * worked_s)

    def _is_flooded(self, stream: Stream, blocks: list[Block]) -> bool:
        """Whether several blocks were sealed since the last look. Checking could not keep up, and would slow it."""
        before, self._block_counts[stream] = self._block_counts.get(stream, len(blocks)), len(blocks)
        return len(blocks) > before + 1

    def _report(self) -> None:
        self._guard.record_shortened()
        if not (recorded := damage.recorded(self._store)):
            return
        if any(it.halts and it.kind == "cut" for it in recorded):
            damage.check_not_halted(self._store)
        for warning in {*damage.halting(self._store), *damage.warnings(self._store)} - self._warned:
            _log.warning("%s", warning)
            self._warned.add(warning)

    def _check(self, block: Block, is_sealed: bool) -> None:
        content = layout.read(block.path(self._store))
        note, earlier = Note.of(content), self._guard.notes.get(block)
        if note.matches(earlier) or (earlier and block.is_of_log and note.size < earlier.size):
            return
        if not records.is_sound(notes.unchecked(content, earlier), block.key):
            # It may be a rewrite under way. And a growing block would be kept anew at each look.
            if is_sealed and content == layout.read(block.path(self._store)):
                self._guard.record("altered", block, content)
        elif records.whole_bytes(content, block.key) == len(content):
            self._guard.notes[block] = note
            notes.save(self._store, self._guard.notes)

    def _change_time_ns(self, block: Block) -> int:
        try:
            return block.path(self._store).stat().st_mtime_ns
        except FileNotFoundError:
            return 0


def keep_malformed(store: Path, *, is_replicated: bool) -> None:
    """Keeps a copy of each block with a wrong length in it, before a tool reads all of a running bus.

    The server cuts such a block as soon as it finds that.
    """
    for stream in layout.streams(store):
        for block in stream.blocks():
            content = layout.read(block.path(store))
            if not records.is_well_formed(content, block.key) and not records.is_sound(content, block.key):
                damage.record(store, "altered", block, content, is_replicated=is_replicated)
