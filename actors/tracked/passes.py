"""Does what the scripts of `journal.py` ask for, on the handler's own thread or event loop."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from actors.client import uncommitted
from actors.definitions import in_thread
from actors.durations import LONGEST_BLOCK
from actors.errors import UsageError
from actors.jobs import Task
from actors.run import GiveWay, ManagedRun, Reject, Suspend
from actors.store.entries import Entry
from actors.store.rows import Row
from actors.tracked.journal import Ask, Call, Journal, Script, Unfit, Wait

if TYPE_CHECKING:
    import asyncio

Reply = Future[list[Entry]]
_IN_A_STEP = ContextVar("in a step", default=False)


class Pass:
    """Implements `LongWork`, for one call of a handler. `actors/run.py` describes each method."""

    def __init__(
        self,
        task: Task[Any, Any],
        row: Row,
        run: ManagedRun,
        now: Callable[[], float],
        submit: "Callable[[Request], None]",
        checkpoint: Callable[[], None],
    ) -> None:
        """`submit` passes a request to whoever talks to the store. `checkpoint` is called after each new record."""
        self.row = row
        self.slot = run.id if row.is_schedule else ""
        self.journal = Journal(task.results, now, is_first_pass=row.claims == 1)
        self.is_retry = run.attempt > 1
        self.is_progress_noted = False  # whether the row says that this attempt has recorded something new
        # What we have raised to end the pass. It is raised again if the handler swallows it and goes on.
        self.leaving: GiveWay | None = None
        run.has_progressed = self.journal.has_progressed
        self._is_closed = False
        self._task = task
        self._run = run
        self._submit = submit
        self._checkpoint = checkpoint
        self._lock = threading.Lock()
        self._loaded: Reply | None = None
        self._moved = set[str]()  # the cursors that this pass has advanced
        self._under_way = 0  # how many async calls have begun and not ended
        self._quiet: asyncio.Event | None = None  # set whenever `_under_way` falls to 0

    def step(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        def call() -> object:
            result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                result.close()
                raise UsageError(f"The function of the step {name!r} is async. Await step_async() instead.")
            return result

        return self._play(self.journal.step(name, function), call, (*args, *kwargs.values()))

    async def step_async(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        async def call() -> object:
            if inspect.iscoroutinefunction(function):
                return await function(*args, **kwargs)
            result = await in_thread(self._task.app, lambda: function(*args, **kwargs))
            return await result if inspect.isawaitable(result) else result

        return await self._play_async(self.journal.step(name, function), call, (*args, *kwargs.values()))

    def cursor(self, name: str, start: object) -> Any:
        return self._play(self.journal.cursor(name, start))

    async def cursor_async(self, name: str, start: object) -> Any:
        return await self._play_async(self.journal.cursor(name, start))

    def advance(self, name: str, position: object) -> None:
        if name not in self._moved:  # checking at every item would cost too much
            uncommitted.refuse(self._task.app, f"The cursor {name!r:.60}")
        self._move(name, position)
        try:
            self._checkpoint()
        except GiveWay as error:
            self._leave(error)

    async def advance_async(self, name: str, position: object) -> None:
        if name not in self._moved:
            await uncommitted.refuse_async(self._task.app, f"The cursor {name!r:.60}")
        self._move(name, position)
        try:
            self._checkpoint()
        except GiveWay as error:
            await self._leave_async(error)

    def _move(self, name: str, position: object) -> None:
        try:
            self.journal.advance(name, position)
        except Unfit as error:
            raise Reject(str(error)) from None
        self._moved.add(name)

    def sleep(self, name: str, duration: float) -> None:
        self._play(self._sleeping(name, duration))

    async def sleep_async(self, name: str, duration: float) -> None:
        await self._play_async(self._sleeping(name, duration))

    def receive(self, name: str, kind: Any, timeout: float | None) -> Any:
        return self._play(self._receiving(name, kind, timeout))

    async def receive_async(self, name: str, kind: Any, timeout: float | None) -> Any:
        return await self._play_async(self._receiving(name, kind, timeout))

    def _sleeping(self, name: str, duration: float) -> Script[None]:
        self._refuse_if_a_duplicate_could_start("sleep")
        return self.journal.sleep(name, duration)

    def _receiving(self, name: str, kind: Any, timeout: float | None) -> Script[Any]:
        if self.row.is_schedule:
            raise UsageError(
                f"receive() cannot be used in a scheduled run of {self._task.name}, since no signal can name that."
                " Have the scheduled run send a tracked task, which can."
            )
        self._refuse_if_a_duplicate_could_start("receive")
        return self.journal.receive(name, kind, timeout)

    def _refuse_if_a_duplicate_could_start(self, method: str) -> None:
        if self.row.once_key is not None and not self._task.is_ordered:
            raise UsageError(
                f"{method}() would free this run's once_per= key, so a duplicate could start and repeat its steps. Give"
                f" {self._task.name} limit=Limit(name, per=..., ordered=True) with that key, so that duplicates wait."
            )

    def _play(self, script: Script[Any], call: Callable[[], object] | None = None, given: Any = ()) -> Any:
        player = _Player(script)
        try:
            for need in player:
                if what := self._admit(need):
                    uncommitted.refuse(self._task.app, what, given)
                if isinstance(need, Ask):
                    player.answer = self._noting_secrets(_result_of(self._ask(need)))
                elif call:
                    with self._calling(player):
                        player.answer = call()
            if player.has_called:
                self._checkpoint()
        except GiveWay as error:
            self._leave(error)
        return player.result

    async def _play_async(self, script: Script[Any], call: Callable[[], Any] | None = None, given: Any = ()) -> Any:
        import asyncio

        player = _Player(script)
        try:
            with self._counted():
                for need in player:
                    if what := self._admit(need):
                        await uncommitted.refuse_async(self._task.app, what, given)
                    if isinstance(need, Ask):
                        player.answer = self._noting_secrets(await asyncio.wrap_future(self._ask(need)))
                    elif call:
                        with self._calling(player):
                            player.answer = await call()
            if player.has_called:
                self._checkpoint()
        except GiveWay as error:
            await self._leave_async(error)
        return player.result

    def _admit(self, need: Ask | Call | Wait) -> str:
        """Raises if the pass must end here. Otherwise it names what will be recorded, if anything, for an error."""
        if self._is_closed:
            raise GiveWay
        if isinstance(need, Ask):  # even while the pass is ending, since a step may have just run on another thread
            return f"The {need.store.kind} {need.store.name!r}" if need.store else ""
        if isinstance(need, Wait):
            raise Suspend(need.text)
        if self.leaving:
            raise self.leaving
        return f"The step {need.name!r}"

    @contextlib.contextmanager
    def _calling(self, player: "_Player") -> Iterator[None]:
        """Surrounds the call of a step's function, and passes its error on to the script."""
        if self._run.cancelled:
            raise GiveWay
        player.has_called = True
        token = _IN_A_STEP.set(True)
        try:
            yield
        except Exception as error:
            player.throw(error)
        finally:
            _IN_A_STEP.reset(token)

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            if self._quiet and not self._under_way:
                self._quiet.set()

    def _ask(self, ask: Ask) -> Reply:
        with self._lock:
            if ask.load and self._loaded:
                return self._loaded
            reply = Reply()
            reply.set_running_or_notify_cancel()  # from here on, a coroutine's cancellation does not reach it
            if ask.load:
                self._loaded = reply
        self._submit(Request(self, ask, reply))
        if ask.store:
            self._noting_secrets([ask.store])
        return reply

    def _noting_secrets(self, entries: list[Entry]) -> list[Entry]:
        """Has the run mask these entries' secrets too, since the handler gets their values. Returns the entries."""
        with self._lock:
            for entry in entries:
                if entry.value:
                    self._run.mask.learn(entry.name, entry.value)
        return entries

    def _leave(self, error: GiveWay) -> NoReturn:
        self.leaving = self.leaving or error
        raise error

    async def _leave_async(self, error: GiveWay) -> NoReturn:
        """Ends the pass, once the steps that run beside this call are stored. Otherwise they would run again."""
        import asyncio

        while self._under_way and not _IN_A_STEP.get():  # a call inside a step would be waiting for that step
            self._quiet = self._quiet or asyncio.Event()
            self._quiet.clear()
            await self._quiet.wait()
        self._leave(error)

    def close(self) -> None:
        """Called when the handler has ended. Threads and coroutines that outlive it can record nothing more."""
        self._is_closed = True
        self.leaving = None  # its traceback would keep the handler's variables alive


class Request:
    """What a pass asks of the store. With no `reply`, it asks only that its cursors be stored."""

    def __init__(self, asker: Pass, ask: Ask = Ask(), reply: Reply | None = None) -> None:  # noqa: B008
        self.asker = asker
        self.ask = ask
        self.reply = reply


class _Player:
    """Drives a script from a `for` loop, which sets `answer` each time. `result` is set at the end."""

    answer: Any = None
    result: Any = None
    has_called = False

    def __init__(self, script: Script[Any]) -> None:
        self._script = script
        self.throw = script.throw

    def __iter__(self) -> Iterator[Ask | Call | Wait]:
        try:
            while True:
                yield self._script.send(self.answer)
        except StopIteration as end:
            self.result = end.value
        except Unfit as error:
            raise Reject(str(error)) from None


def _result_of(reply: Reply) -> list[Entry]:
    while True:
        with contextlib.suppress(TimeoutError):  # wait in parts, so that the handler's timeout can interrupt us
            return reply.result(LONGEST_BLOCK)
