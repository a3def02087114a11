"""Our reader of frames gives what pika's would, however the bytes are cut up."""

from types import SimpleNamespace

import pika
from hypothesis import given
from hypothesis import strategies as st
from pika import frame, spec

from actors.broker.frames import FrameReader
from actors.broker.messages import Message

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
