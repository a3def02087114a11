"""How an actor asks every supervisor what became of a redelivered message, and what they answer."""

from typing import Annotated

import msgspec
from msgspec import Struct

from actors.formats import Time, Token, Unreadable, decode
from actors.messages.envelope import Message
from actors.retry import Outcome

FORMAT = "perennial.query.1"
# The outcomes after which a new copy of the message, or a dead letter, has to be published.
FOLLOWED_UP = ("failed", "rejected", "snoozed", "interrupted")


class Ending(Struct, frozen=True, omit_defaults=True):
    """How a run ended, if it did not succeed.

    Any actor that gets the run's message makes the same retry or dead letter from this ending.
    """

    outcome: Outcome
    at: Time
    id: str
    key: str | None = None
    died: bool = False  # its actor died during the run
    logged: bool = False  # the ending has been logged and counted, so the next holder must not do that again
    # How many attempts this ending counts as. It is 2 if the actor had died once before with this message and others
    # running, since none of them was charged an attempt then.
    attempts: Annotated[int, msgspec.Meta(ge=1, le=2)] = 1


class Findings(Struct, omit_defaults=True):
    """What is known of some messages, by token. If a message is in two fields, the field that is listed first wins."""

    finished: set[Token] = set()  # nothing is left to do but the ack
    running: set[Token] = set()
    ended: dict[Token, Ending] = {}
    alone: set[Token] = set()  # its actor died while it ran beside other runs, so it must run alone next time

    def add(self, other: "Findings") -> None:
        self.finished |= other.finished
        self.running |= other.running
        self.alone |= other.alone
        for token, ending in other.ended.items():
            self.ended[token] = surer(self.ended.get(token, ending), ending)


def surer(one: Ending, other: Ending) -> Ending:
    """Picks the more credible of two endings of one run.

    A run that reported its own ending did not kill its actor, so that ending wins. Otherwise the later one does.
    """
    return max(one, other, key=lambda ending: (not ending.died, ending.at, ending.attempts))


class Query(Struct, frozen=True, tag="query"):
    """Asks every supervisor what became of some messages (task rule 3 in docs/explanation/protocol.md)."""

    id: Token
    job: str
    tokens: list[Token]
    by: str = ""  # the supervisor that published the query for its actor
    replied: list[str] = []  # the supervisors that have replied already
    # Whether the actor skips each of the messages that has finished, whatever else is known of it.
    skips_finished: bool = False


class Reply(Struct, frozen=True, tag="reply"):
    """One supervisor's findings."""

    query: Token
    by: str
    findings: Findings


class Done(Struct, frozen=True, tag="done"):
    """Tells every host of failures, of stored dead letters, and of finished messages that may have a duplicate.

    The other hosts can then answer queries about those messages even if this host is lost.
    """

    finished: list[Token]
    ended: dict[Token, Ending]


class Answer(Struct, frozen=True):
    """All supervisors' findings, for the actor that asked."""

    query: int
    job: str
    findings: Findings
    # Whether a host has recently vanished without a clean stop. It may have been running one of these messages.
    host_lost: bool


_DECODER: "msgspec.json.Decoder[Query | Reply | Done]" = msgspec.json.Decoder(Query | Reply | Done)


def pack(content: Query | Reply | Done) -> Message:
    return Message(msgspec.json.encode(content), FORMAT)


def unpack(message: Message) -> Query | Reply | Done:
    if message.type != FORMAT:
        raise Unreadable(f"its format is {message.type!r}, and this release reads {FORMAT!r}")
    return decode(_DECODER, message.body)
