"""A loop's record, and the two kinds of message in a loop's queue.

The "loop rules" are in docs/explanation/protocol.md.
"""

from enum import IntEnum
from typing import Any

import msgspec
from msgspec.structs import replace

from actors.formats import Count, Span, Time, Unreadable, decode
from actors.messages.envelope import Message, digest
from actors.protocol.exit_reports import ExitReport

FORMAT = "perennial.loop.1"


class Over(IntEnum):
    """Whether the record's run is over."""

    NO = 0
    BY_EXIT_REPORT = 1  # an exit report says that its runner is dead; the next active actor concludes the run
    YES = 2


class FailedSlot(msgspec.Struct, frozen=True, omit_defaults=True):
    """The slot that began a streak of failures. It stays in the record until its dead letter is stored."""

    slot: Time
    id: str
    attempts: Count
    error: str
    traceback: str
    at: Time = 0  # the time of the failure, so that any actor which stores the letter makes an identical one


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A loop's latest slot and run. Of two records, the one with the greater `rank` wins (loop rule 2)."""

    epoch: Count = 0  # the time of the last `reset` command, as in `Orders.reset`
    slot: Time = 0
    run: Count = 0  # the run number, which orders records of the same slot
    over: Over = Over.YES
    runner: str = ""  # the id of the actor that ran it

    written: Time = 0
    # The loop's clock minus the writer's wall clock. If the wall clock jumps 60 s forward, this falls by 60.
    offset: Span = 0
    lease: Time = 0
    attempt: Count = 0  # the attempt of the current run, or of the next one if `again` is set
    again: Time = 0  # when the same work runs again, after a retry, a snooze or an interruption; otherwise 0
    never_called: bool = False  # the work that runs `again` was announced, but its handler has not been called yet
    first_failure: Time = 0  # when the work that will run `again` first failed, if the policy has `give_up_after`
    extra: Time = 0  # if the work is a triggered extra run and not the slot: when it began; otherwise 0
    ended: Time = 0
    succeeded: Time = 0
    outcome: str = ""
    blame: str | None = msgspec.field(default=None, name="fate")
    error: str = ""
    streak: Count = 0  # how many slots have failed in a row
    letter: FailedSlot | None = None
    triggered: Count = 0  # the time of the last trigger that was obeyed, as in `Orders.trigger`
    stopped: Count | None = None  # `Orders.switch` as it was when the handler raised Stop

    @property
    def rank(self) -> tuple[Any, ...]:
        return self.epoch, self.slot, self.run, self.over, self.runner, self.written

    def run_id(self, job: str) -> str:
        return f"{job}@{self.extra:.3f}-trigger" if self.extra else f"{job}@{self.slot:.3f}"

    def token(self, job: str) -> int:
        return digest(job, self.slot, self.run)

    def after(self, job: str, exit_report: ExitReport) -> "Record":
        """The record after an actor's exit. If that actor died during the record's run, the run is marked as over."""
        if self.over or self.runner != exit_report.id or not exit_report.dead:
            return self
        blame = exit_report.blames.get(self.token(job), "interrupted")
        written = min(1e11, max(self.written, exit_report.at + self.offset))
        return replace(self, over=Over.BY_EXIT_REPORT, blame=blame, error=exit_report.cause, written=written)


class Copy(msgspec.Struct, frozen=True, tag="copy", omit_defaults=True):
    """A record as an actor publishes it to the loop's queue (loop rule 3).

    `by` is that actor's id, and `counter` numbers its copies. `uptime` and `at` are its uptime and wall clock at the
    publish.
    """

    record: Record
    by: str
    counter: Count
    uptime: float
    at: Time
    settled: bool = False
    leaving: bool = False


class Timer(msgspec.Struct, frozen=True, tag="timer"):
    """The message that wakes a loop."""

    due: Time


_DECODER: "msgspec.json.Decoder[Copy | Timer]" = msgspec.json.Decoder(Copy | Timer)


def pack(content: Copy | Timer) -> Message:
    return Message(msgspec.json.encode(content), FORMAT)


def unpack(message: Message) -> Copy | Timer:
    if message.type != FORMAT:
        raise Unreadable(f"its format is {message.type!r}, and a loop's queue takes only {FORMAT!r}")
    return decode(_DECODER, message.body)
