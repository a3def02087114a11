"""Our reader and our writer of frames give what pika's would, however the bytes are cut up."""

from types import SimpleNamespace

import pika
from hypothesis import given
from hypothesis import strategies as st
from pika import data, frame, spec

from actors.broker.frame_reader import FrameReader
from actors.broker.frame_writer import FrameWriter
from actors.broker.messages import Message
from actors.broker.topology import Route

TEXT = st.text(max_size=20)
MESSAGES = st.builds(Message, st.binary(max_size=50), TEXT) | st.builds(
    Message,
    st.binary(max_size=50),
    TEXT | st.none(),
    TEXT,
    st.integers(0, 2**40),
    st.sampled_from([None, None, {"attempt": 2}]),
)


def frames_of(message, tag, key, consumer):
    properties = pika.BasicProperties(
        delivery_mode=2, type=message.type, message_id=message.id, timestamp=message.timestamp, headers=message.headers
    )
    parts = [
        frame.Method(1, spec.Basic.Deliver(consumer, tag, tag % 2 == 0, "shop.jobs", key)),
        frame.Header(1, len(message.body), properties),
        *([frame.Body(1, message.body)] if message.body else []),
    ]
    return b"".join(part.marshal() for part in parts)


DELIVERIES = st.lists(st.tuples(MESSAGES, TEXT, st.sampled_from(["ours", "ours", "other"])))


@given(DELIVERIES, st.sampled_from([1, 7, 90, 10**6]))
def test_each_message_is_either_delivered_whole_or_passed_to_pika_untouched_and_in_order(deliveries, chunk):
    seen = bytearray()
    connection = SimpleNamespace(_on_data_available=seen.extend, _frame_buffer=bytearray(), bytes_received=0)
    taken = []

    def deliver(message, tag, redelivered, key):
        assert redelivered == (tag % 2 == 0)
        seen.extend(frames_of(message, tag, key, "ours"))
        taken.append(tag)

    reader = FrameReader(connection)
    reader.consumers[1, b"ours"] = deliver
    reader.install()
    data = b"".join(
        frames_of(message, tag, key, consumer) + frame.Heartbeat().marshal()
        for tag, (message, key, consumer) in enumerate(deliveries)
    )
    for start in range(0, len(data), chunk):
        connection._on_data_available(data[start : start + chunk])
    assert seen == data
    if chunk > len(data):
        plain = [each.body and each.type is not None and not each.headers for each, _, _ in deliveries]
        assert taken == [tag for tag, (_, _, consumer) in enumerate(deliveries) if plain[tag] and consumer == "ours"]


OUTGOING = st.tuples(
    st.builds(Route, TEXT, TEXT, st.just(()), st.booleans(), st.sampled_from([None, "900"])),
    MESSAGES | st.builds(Message, st.just(bytes(70_000)), st.none(), st.just(b"not UTF-8: \xff")),
)


class Wire:
    """Stands for pika's transport and for its socket, which takes only so many bytes at a time."""

    def __init__(self, room):
        self._sock, self.room, self.sent, self.buffered = self, room, b"", b""

    def send(self, data):
        if not self.room:
            raise BlockingIOError
        self.sent += data[: self.room]
        return len(data[: self.room])

    def write(self, data):
        assert data
        self.buffered += data

    def get_write_buffer_size(self):
        return len(self.buffered)


def as_pika_publishes(route, message, longest):
    properties = pika.BasicProperties(
        delivery_mode=2,
        expiration=route.expiration,
        type=message.type,
        message_id=message.id,
        timestamp=message.timestamp,
        headers=message.headers,
    )
    method = spec.Basic.Publish(exchange=route.exchange, routing_key=route.key, mandatory=route.mandatory)
    connection = SimpleNamespace(_body_max_length=longest)
    return b"".join(pika.connection.Connection._marshal_message(connection, 3, method, (properties, message.body)))


@given(st.lists(st.lists(OUTGOING, max_size=3), max_size=4), st.sampled_from([0, 1, 100, 10**6]))
def test_the_writer_sends_pikas_own_bytes_in_order_however_few_the_socket_takes(turns, room):
    loop = SimpleNamespace(_poller=SimpleNamespace(), process_timeouts=list, add_callback_threadsafe=id)
    connection = SimpleNamespace(ioloop=loop, _transport=(wire := Wire(room)), _body_max_length=4096)
    writer, expected = FrameWriter(connection, data.encode_table), b""
    writer.install()
    for batch in turns:
        writer.publish(SimpleNamespace(channel_number=3, _raise_if_not_open=list), batch)
        connection._adapter_emit_data(heartbeat := frame.Heartbeat().marshal())
        loop._poller._process_timeouts()
        expected += b"".join(as_pika_publishes(route, message, 4096) for route, message in batch) + heartbeat
        assert wire.sent + wire.buffered == expected
    assert room < 10**6 or len(expected) > 2**16 or not wire.buffered
