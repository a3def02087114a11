"""How an actor asks every supervisor what became of a message that is delivered again, and what they answer."""

from typing import Annotated

import msgspec
from msgspec import Struct

from actors.broker.messages import Message
from actors.formats import Time, Token, Unreadable, decode
from actors.retry import Outcome

FORMAT = "perennial.query.1"
FOLLOWED_UP = ("failed", "rejected", "snoozed")  # the outcomes that leave a copy or a letter to publish


class Ending(Struct, frozen=True, omit_defaults=True):
    """A run that did not succeed. Whoever holds its message makes the very same retry or dead letter of this."""

    outcome: Outcome
    at: Time
    id: str
    key: str | None = None
    died: bool = False  # with its actor
    logged: bool = False
    attempts: Annotated[int, msgspec.Meta(ge=1, le=2)] = 1  # 2 if it had also died beside others, with no blame then


class Findings(Struct, omit_defaults=True):
    """What is known of some messages. Where two fields name one message, the first counts."""

    finished: set[Token] = set()  # nothing is left to do but the ack
    running: set[Token] = set()
    ended: dict[Token, Ending] = {}
    alone: set[Token] = set()  # killed beside other runs

    def add(self, other: "Findings") -> None:
        self.finished |= other.finished
        self.running |= other.running
        self.alone |= other.alone
        for token, ending in other.ended.items():
            self.ended[token] = surer(self.ended.get(token, ending), ending)


def surer(one: Ending, other: Ending) -> Ending:
    """A run that told of its own ending was not what killed its actor. Otherwise the later ending counts."""
    return max(one, other, key=lambda ending: (not ending.died, ending.at, ending.attempts))


class Query(Struct, frozen=True, tag="query"):
    id: Token
    job: str
    tokens: list[Token]
    by: str = ""  # the supervisor that passed it on


class Reply(Struct, frozen=True, tag="reply"):
    """One supervisor's findings."""

    query: Token
    by: str
    findings: Findings


class Done(Struct, frozen=True, tag="done"):
    """Failures, stored letters, and finished messages that may have a twin. All hosts are told, in case one goes."""

    finished: list[Token]
    ended: dict[Token, Ending]


class Answer(Struct, frozen=True):
    """All supervisors' findings, for the actor that asked."""

    query: int
    job: str
    findings: Findings
    host_lost: bool  # a host has lately gone without a word, so a message's holder may have vanished with it


_DECODER: "msgspec.json.Decoder[Query | Reply | Done]" = msgspec.json.Decoder(Query | Reply | Done)


def pack(content: Query | Reply | Done) -> Message:
    return Message(msgspec.json.encode(content), FORMAT)


def unpack(message: Message) -> Query | Reply | Done:
    if message.type != FORMAT:
        raise Unreadable(f"its format is {message.type!r}, and this release reads {FORMAT!r}")
    return decode(_DECODER, message.body)
