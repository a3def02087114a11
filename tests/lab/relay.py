"""A TCP relay on loopback that fails in the ways a network does."""

import asyncio
import socket
import struct
import threading
from collections import deque
from urllib.parse import urlsplit

from supervisor.private_broker.ports import LOOPBACK, Port

DIRECTIONS = {"both": {"up", "down"}, "up": {"up"}, "down": {"down"}}


class Relay:
    """Relays `self.port` to `port`. "Up" is from the client to the server. Each fault is in force when it returns.

    `round_trip` is the time in seconds that it adds to a request and its answer. `rate` is the most bytes a second
    that each direction of a connection carries.
    """

    def __init__(self, port, round_trip=0.0, rate=None):
        self.round_trip, self.rate = round_trip, rate
        self.target = port
        self.accepted = 0
        self._claim = Port()
        self.port = self._claim.number
        self._silent = set()
        self._ends = set()
        self._server = None
        self._errors = []  # of the relay's own code. Each has broken a connection, which no test asked for
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
        self._thread.start()
        self.heal()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._claim.release()

    def url(self, broker_url):
        """The same URL, through the relay."""
        parts = urlsplit(broker_url)
        return parts._replace(netloc=f"{parts.netloc.rpartition(':')[0]}:{self.port}").geturl()

    def cut(self):
        """Reset all connections and refuse new ones."""
        self._run(self._cut())

    def drop(self):
        """Reset the current connections only."""
        self._run(self._reset(lambda end: True))

    def silence(self, direction="both"):
        """Swallow bytes and closes, on current and new connections."""
        self._run(self._silence(DIRECTIONS[direction]))

    def heal(self):
        """Relay again. A connection that lost anything is reset, since TCP never delivers a stream with a hole."""
        self._run(self._heal())

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)
        assert not self._errors, f"the relay has failed: {self._errors[0]}"

    async def _silence(self, directions):
        self._silent = directions

    async def _heal(self):
        self._silent = set()
        await self._reset(lambda end: end.lost or (end.peer and end.peer.lost))
        if not self._server:
            self._server = await self._loop.create_server(lambda: _End(self, "up"), LOOPBACK, self.port)

    async def _cut(self):
        if self._server:
            self._server.close()
            self._server = None
        await self._reset(lambda end: True)

    async def _reset(self, chosen):
        ends = [end for end in self._ends if chosen(end)]
        for end in ends:
            end.reset()
        await asyncio.gather(*(end.closed for end in ends))


class _End(asyncio.Protocol):
    """One socket of a relayed connection. What it reads travels in `direction`."""

    def __init__(self, relay, direction, peer=None):
        self.relay = relay
        self.direction = direction
        self.peer = peer
        self.lost = False
        self._early = b""  # what came before the other socket was connected
        self._delayed = deque()
        self._busy_until = 0.0
        self.closed = relay._loop.create_future()

    def connection_made(self, transport):
        self.transport = transport
        self.relay._ends.add(self)
        if self.peer:
            self.peer.peer = self
            transport.write(self.peer._early)
            if self.peer.transport.is_closing():
                self.reset()
        elif self.relay._server:
            self.relay.accepted += 1
            self.dialling = asyncio.create_task(self._dial())
        else:
            self.reset()

    async def _dial(self):
        try:
            await self.relay._loop.create_connection(
                lambda: _End(self.relay, "down", self), LOOPBACK, self.relay.target
            )
        except OSError:
            if "down" in self.relay._silent:
                self.lost = True
            else:
                self.reset()

    def data_received(self, data):
        if self.direction in self.relay._silent:
            self.lost = True
        else:
            self._in_order(lambda: self._forward(data))
            if self.relay.rate:
                self._throttle(len(data))

    def _throttle(self, size):
        loop = self.relay._loop
        self._busy_until = max(self._busy_until, loop.time()) + size / self.relay.rate
        if self._busy_until > loop.time() + 0.005:
            self.transport.pause_reading()
            loop.call_at(self._busy_until, self.transport.resume_reading)

    def _forward(self, data):
        if not self.peer:
            self._early += data
        elif not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def _in_order(self, action):
        """Only answers are delayed. Each timer takes the oldest action, since timers for one moment have no order."""
        if self.relay.round_trip and self.direction == "down":
            self._delayed.append(action)
            self.relay._loop.call_later(self.relay.round_trip, lambda: self._delayed.popleft()())
        else:
            action()

    def connection_lost(self, error):
        self.relay._ends.discard(self)
        self.closed.set_result(None)
        if self.direction in self.relay._silent:
            self.lost = True
        elif self.peer and error:
            self.peer.reset()
        elif self.peer:
            self._in_order(self.peer.transport.close)

    # A blocked broker stops reading, and its client must feel that.
    def pause_writing(self):
        self.peer.transport.pause_reading()

    def resume_writing(self):
        self.peer.transport.resume_reading()

    def reset(self):
        if not self.closed.done():
            no_linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self.transport.abort()
