"""Shared memory that a supervisor writes and its actors read: the latest query about each redelivered message.

An actor that has not yet noticed a dropped connection may hold a message which the broker has since given to another
actor. The second actor's query is written here before it is answered, so the first actor cannot start the message
afterwards.
"""

import sys

from actors.protocol.run_table import Memory

_BUCKETS = 16_384  # with this many, a query is forgotten after about a hundred thousand others
_PER_BUCKET = 16
_BUCKET_WORDS = 2 * _PER_BUCKET  # each entry is two words: a token, then its query's id
SIZE = (1 + _BUCKETS * _BUCKET_WORDS) * 8


class QueryTable:
    """A hash table of fixed size, from a message's token to the id of the latest query about it."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._words = memoryview(memory).cast("q")
        self._next = bytearray(_BUCKETS)

    def note(self, token: int, query: int) -> None:
        """Records the latest query about a message. A full bucket overwrites its oldest entry."""
        self._words[0] = 1  # word 0 says that the table is not empty, which lets `allows` skip the search
        if not (place := self._find(token)):
            bucket = token % _BUCKETS
            place = 1 + bucket * _BUCKET_WORDS + 2 * self._next[bucket]
            self._next[bucket] = (self._next[bucket] + 1) % _PER_BUCKET
        self._words[place + 1] = query
        self._words[place] = token

    def allows(self, token: int, query: int) -> bool:
        """Whether an actor may start the message: true if no other query about it has come since the actor's own.

        `query` is the id of the actor's query, or 0 if it made none.
        """
        return not (self._words[0] and (place := self._find(token)) and self._words[place + 1] != query)

    def _find(self, token: int) -> int:
        """The index of the word that holds this token, or 0 if it is not in the table."""
        start = (1 + token % _BUCKETS * _BUCKET_WORDS) * 8
        found = self._memory.find(token.to_bytes(8, sys.byteorder, signed=True), start, start + _BUCKET_WORDS * 8)
        return max(0, found) // 8
