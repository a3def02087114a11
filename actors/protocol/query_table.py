"""Memory that a supervisor writes and all its actors read: for each message in doubt, the latest query about it.

An actor may hold a message that the broker has since given to another, because it does not yet know that its
connection has dropped. The other's query is written here before it is answered, so the first actor cannot start the
message afterwards.
"""

import sys

from actors.protocol.run_table import Memory

_BUCKETS, _PER_BUCKET = 16_384, 16  # a query is forgotten after about a hundred thousand others
_BUCKET_WORDS = 2 * _PER_BUCKET  # a token, then its query
SIZE = (1 + _BUCKETS * _BUCKET_WORDS) * 8


class QueryTable:
    """A hash table of fixed size, from a message's token to the id of the latest query about it."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._words = memory, memoryview(memory).cast("q")
        self._next = bytearray(_BUCKETS)

    def note(self, token: int, query: int) -> None:
        self._words[0] = 1  # it is no longer empty
        if not (place := self._find(token)):
            bucket = token % _BUCKETS
            place = 1 + bucket * _BUCKET_WORDS + 2 * self._next[bucket]
            self._next[bucket] = (self._next[bucket] + 1) % _PER_BUCKET
        self._words[place + 1] = query
        self._words[place] = token

    def allows(self, token: int, query: int) -> bool:
        """Whether nobody has asked about the message since `query`, which is 0 if its holder never asked."""
        return not (self._words[0] and (place := self._find(token)) and self._words[place + 1] != query)

    def _find(self, token: int) -> int:
        start = (1 + token % _BUCKETS * _BUCKET_WORDS) * 8
        found = self._memory.find(token.to_bytes(8, sys.byteorder, signed=True), start, start + _BUCKET_WORDS * 8)
        return max(0, found) // 8
