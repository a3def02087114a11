"""The rules for long work: what one pass of a handler skips, runs, records and waits for.

A "pass" is one call of the handler. A run has several if it fails, dies, waits or gives way, and each begins at the
handler's first line. The journal does no I/O. Each of its scripts yields what it needs, which `passes.py` then does.
"""

from collections.abc import Callable, Generator
from datetime import date
from typing import Any, NamedTuple, NoReturn, TypeVar
from uuid import UUID

from actors.arguments.results import Codec, Results, TooLarge
from actors.durations import show
from actors.errors import BadArguments, UsageError
from actors.store.entries import MOST_ENTRIES, MOST_SIZE, Entry, EntryKind, checked_name
from actors.store.rows import NEVER

T = TypeVar("T")

_ROUNDING = 0.002  # a pass may begin this many seconds early, since a schedule's times are rounded


class Ask(NamedTuple):
    """A request to the store. It is answered with a list of entries, once the run's cursors are stored too."""

    store: Entry | None = None
    signal: str = ""  # asks for the signal of this name
    load: bool = False  # asks for all that earlier passes have recorded


class Call(NamedTuple):
    """Call the step's function. It is answered with the function's result."""

    name: str


class Wait(NamedTuple):
    """End the pass, and suspend the run. It is never answered."""

    text: str


Script = Generator[Ask | Call | Wait, Any, T]


class Unfit(Exception):
    """A value cannot be stored or read, or a limit is reached. Another attempt would not help."""


class _Cursor:
    def __init__(self, name: str, kind: Any, codec: Codec, position: object, stored: str) -> None:
        self.name = name
        self.kind = kind
        self.codec = codec
        self.position = position
        self.text: str | None = stored  # `position` when it was given, encoded. None if that can be done later
        self.stored = stored  # what the store has, or else the start


def _can_be_encoded_later(value: object) -> bool:
    """Whether the value cannot change, and is sure to fit its own class."""
    if type(value) is int:
        return -(2**63) <= value < 2**63
    if type(value) is str:
        return len(value) < 1000 and value.isascii()
    return type(value) is UUID or type(value) is date


def _type_of(start: object) -> Any:
    """The type of a cursor's positions. Those of a cursor that starts at None, or in a container, keep their own."""
    return Any if start is None or type(start) in (tuple, list, dict) else type(start)


class Journal:
    """One pass's view of what its run has recorded."""

    def __init__(self, results: Results, now: Callable[[], float], *, is_first_pass: bool) -> None:
        self._results = results
        self._now = now
        self._is_loaded = is_first_pass
        self._entries: dict[tuple[str, str], Entry] = {}
        self._size = 0
        self._used: dict[str, EntryKind] = {}
        self._cursors: dict[str, _Cursor] = {}
        self._has_recorded = False
        self.wake_at = NEVER  # the first time at which a sleep of this pass ends, or a wait times out
        self.awaits_signal = False

    def has_progressed(self) -> bool:
        """Whether this pass has got further than those before it."""
        return self._has_recorded or bool(self.unstored_cursors())

    def step(self, name: str, function: Callable[..., object]) -> Script[Any]:
        what = f"result of the step {name!r}"
        if not callable(function):
            raise UsageError(f"The step {name!r} was given {function!r:.60}. Give a function, and then its arguments.")
        codec = self._results.codec_for_function(function, what)
        if entry := (yield from self._begin("step", name)):
            return _read(codec, entry.value, what)
        try:
            result = yield Call(name)
        except Exception:
            del self._used[name]  # nothing is recorded, so the handler may catch the error and try the step again
            raise
        yield from self._record(Entry("step", name, value=_write(codec, result, what, "its function's annotation")))
        return result

    def cursor(self, name: str, start: object) -> Script[Any]:
        if isinstance(name, str) and name in self._cursors:
            return self._cursors[name].position
        what = f"cursor {name!r}"
        codec = self._results.codec_for_type(_type_of(start), what)
        first = _write(codec, start, what, "start=")
        entry = yield from self._begin("cursor", name)
        position = _read(codec, entry.value, what) if entry else start
        self._note(entry or Entry("cursor", name, value=first))
        self._cursors[name] = _Cursor(name, _type_of(start), codec, position, (entry and entry.value) or first)
        return position

    def advance(self, name: str, position: object) -> None:
        try:
            cursor = self._cursors[name]
        except (KeyError, TypeError):
            raise UsageError(
                f"There is no cursor {name!r:.60} to advance. Call cursor({name!r:.60}, start=...) first."
            ) from None
        if (cursor.kind is type(position) or cursor.kind is Any) and _can_be_encoded_later(position):
            cursor.position = position
            cursor.text = None
            return
        text = _write(cursor.codec, position, f"cursor {name!r}", "the type of start=")
        self._note(Entry("cursor", name, value=text))
        cursor.text = text
        cursor.position = position

    def unstored_cursors(self) -> list[Entry]:
        """The cursors that have moved since they were stored. The store's thread calls this while the handler runs."""
        moved = []
        for cursor in list(self._cursors.values()):
            text = cursor.text or cursor.codec.write(cursor.position)
            if text != cursor.stored:
                moved.append(Entry("cursor", cursor.name, value=text))
        return moved

    def note_stored(self, entries: list[Entry]) -> None:
        """Notes that the store has these entries."""
        for entry in entries:
            self._has_recorded = True
            if entry.kind == "cursor" and entry.value:
                self._cursors[entry.name].stored = entry.value

    def sleep(self, name: str, duration: float) -> Script[None]:
        entry = yield from self._begin("sleep", name)
        if entry and entry.state == "done":
            return
        until = entry.until if entry and entry.until else self._now() + duration
        if self._now() >= until - _ROUNDING:
            yield from self._record(Entry("sleep", name, until=until))
            return
        if not entry:
            yield from self._record(Entry("sleep", name, "open", until=until))
        yield from self._wait(until, f"it sleeps in {name!r} for {show(until - self._now())}")

    def receive(self, name: str, kind: Any, timeout: float | None) -> Script[Any]:
        what = f"signal {name!r}"
        codec = self._results.codec_for_type(kind, what)
        entry = yield from self._begin("wait", name)
        if entry and entry.state == "done":
            return _read(codec, entry.value, what)
        if entry and entry.state == "timed out":
            _time_out(name)
        # Read the clock before the signals, so that no signal that came in time can be missed.
        now = self._now()
        opened = None if entry else Entry("wait", name, "open", until=NEVER if timeout is None else now + timeout)
        signals = yield from self._record(opened, signal=name)
        until = self._entries["wait", name].until or NEVER
        if signals:
            value = _read(
                codec, signals[0].value, what, "send the signal again with a right value, or change the type,"
            )
            yield from self._record(Entry("wait", name, value=signals[0].value, until=until))
            return value
        if now >= until - _ROUNDING:
            yield from self._record(Entry("wait", name, "timed out", until=until))
            _time_out(name)
        self.awaits_signal = True
        limit = f", for up to {show(until - now)}" if until < NEVER else ""
        yield from self._wait(until, f"it waits for the signal {name!r}{limit}")

    def _begin(self, kind: EntryKind, name: str) -> Script[Entry | None]:
        """Takes a name for this pass, and returns what earlier passes have recorded under it."""
        if checked_name(name, "signal" if kind == "wait" else kind) in self._used:
            raise UsageError(
                f"The name {name!r} is used twice in one pass: for a {self._used[name]}, and then for a {kind}. Give"
                ' each its own name. In a loop, add the item to it, as in f"send {user.id}".'
            )
        self._used[name] = kind
        if not self._is_loaded:
            entries = yield Ask(load=True)
            if not self._is_loaded:  # another of the handler's threads or coroutines may have been first
                self._size = sum(len(entry.value or "") for entry in entries)
                self._entries = {(entry.kind, entry.name): entry for entry in entries}
                self._is_loaded = True
        entry = self._entries.get((kind, name))
        if not entry and len(self._entries) >= MOST_ENTRIES:
            raise Unfit(
                f"the {kind} {name!r} is one too many, since a run may record {MOST_ENTRIES:,} steps, cursors and"
                " waits. Use a cursor for a long loop, or send a task for each item"
            )
        return entry

    def _note(self, entry: Entry) -> None:
        """Counts an entry against the run's limit on size."""
        before = self._entries.get((entry.kind, entry.name))
        size = self._size + len(entry.value or "") - len((before and before.value) or "")
        if size > MOST_SIZE:
            raise Unfit(
                f"the {entry.kind} {entry.name!r} cannot be stored, since all that a run records may take 8 MiB. Store"
                " large values elsewhere, and return references to them"
            )
        self._size = size
        self._entries[entry.kind, entry.name] = entry

    def _record(self, entry: Entry | None, signal: str = "") -> Script[list[Entry]]:
        if entry:
            self._note(entry)
        found: list[Entry] = yield Ask(entry, signal)
        return found

    def _wait(self, until: float, text: str) -> Script[None]:
        self.wake_at = min(self.wake_at, until)
        yield Wait(text)


def _time_out(name: str) -> NoReturn:
    raise TimeoutError(f"the signal {name!r} did not come in time")


def _write(codec: Codec, value: object, what: str, declared_by: str) -> str:
    try:
        return codec.write(value)
    except TooLarge as error:
        raise Unfit(f"the {what} {error}") from None
    except BadArguments as error:
        raise Unfit(f"the {what} cannot be stored. Make it fit {declared_by}, or change that ({error})") from None


def _read(codec: Codec, text: str | None, what: str, fix: str = "change the type") -> Any:
    try:
        return codec.read(text or "")
    except BadArguments as error:
        raise Unfit(
            f"the stored {what} does not fit the type that the code gives it ({error}). It is kept: {fix}"
            " and use `runs retry`, or forget all that the run has recorded with `runs retry --afresh`"
        ) from None
