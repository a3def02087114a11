"""The entries that wait to be written. If too many wait, new ones are only counted, so that the gap can be shown."""

from collections import deque

import msgspec

from actors.protocol.history import ROUTINE, Entry

MOST_BYTES = 8 * 2**20  # for routine entries, and as much again for the others
_BATCH_BYTES = 2**18  # a write makes about ten copies of its batch, and `malloc` keeps that memory afterwards
_MOST_GAPS = 10_000  # past this, gaps are no longer kept apart by their minute


def _size_of(entry: Entry) -> int:
    """Roughly how much memory an entry takes, if it shares no text with another."""
    size = 500 + len(entry.arguments) + len(entry.error) + len(entry.traceback)
    return size + sum(150 + len(text) for _, _, text in entry.log) if entry.log else size


class Unwritten(msgspec.Struct):
    """A backlog's content, as a stopping supervisor leaves it for the next."""

    batch: list[Entry]
    waiting: list[Entry]


class _Queue:
    def __init__(self) -> None:
        self.entries = deque[Entry]()
        self.size = 0

    def append(self, entry: Entry) -> None:
        # In a flood of failures, most repeat the one before. Keep one copy of their texts.
        if self.entries:
            last = self.entries[-1]
            if entry.error == last.error:
                entry.error = last.error
            if entry.traceback == last.traceback:
                entry.traceback = last.traceback
        self.entries.append(entry)
        self.size += _size_of(entry)


class Backlog:
    """Every run that is added comes out once: in an entry of its own, or in the count of a gap."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._routine = _Queue()
        self._trouble = _Queue()
        self._gaps: dict[tuple[str, str, str, int | None], Entry] = {}
        # The entries that have been handed out. A write that fails may still have stored them, so they never change.
        self._batch: list[Entry] = []

    def __len__(self) -> int:
        return len(self._batch) + len(self._gaps) + len(self._trouble.entries) + len(self._routine.entries)

    def add(self, entry: Entry) -> None:
        if entry.gap:
            self._add_gap(entry)
            return
        queue = self._routine if entry.outcome in ROUTINE else self._trouble
        if queue.size >= self._most_bytes:
            self._add_gap(entry.as_gap("behind"))
        else:
            queue.append(entry)

    def _add_gap(self, gap: Entry) -> None:
        key = gap.job, gap.outcome, gap.gap, int(gap.at // 60) if len(self._gaps) < _MOST_GAPS else None
        if earlier := self._gaps.get(key):
            earlier.absorb(gap)
        else:
            self._gaps[key] = gap

    def next_batch(self, most: int) -> list[Entry]:
        """Up to `most` entries to write: gaps, then trouble, then the rest. It gives them again until `written`."""
        if not self._batch:
            self._batch = [self._gaps.pop(key) for key in list(self._gaps)[: max(1, most // 2)]]
            room = _BATCH_BYTES
            for queue in self._trouble, self._routine:
                while queue.entries and len(self._batch) < most and room > 0:
                    self._batch.append(queue.entries.popleft())
                    size = _size_of(self._batch[-1])
                    queue.size -= size
                    room -= size
        return self._batch[:most]

    def written(self, count: int) -> None:
        del self._batch[:count]

    def unwritten(self) -> Unwritten:
        return Unwritten(self._batch.copy(), [*self._gaps.values(), *self._trouble.entries, *self._routine.entries])

    def restore(self, unwritten: Unwritten) -> None:
        self._batch += unwritten.batch
        for entry in unwritten.waiting:
            self.add(entry)
