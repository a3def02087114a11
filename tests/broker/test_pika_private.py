"""The private names of pika that we use exist, are listed, and are missed loudly."""

import ast
import re
from pathlib import Path

import pika
import pytest
from pika.channel import Channel

from actors.broker import pika_private
from actors.errors import UsageError

NAMES = [
    "Connection._connection",
    "Connection._ioloop_thread",
    "SelectConnection._transport",
    "transport._sock",
    "SelectConnection._next_channel_number",
    "SelectConnection._channels",
    "SelectConnection._add_channel_callbacks",
    "Channel._on_deliver",
    "Channel._consumers",
]


@pytest.fixture
def connection(broker):
    with pika.Connection(pika.URLParameters(broker.url)) as connection:
        yield connection


def test_the_list_has_exactly_the_private_names_that_the_code_uses():
    tree = ast.parse(Path(pika_private.__file__).read_text())
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)}
    assert used == {name.split(".")[1] for name in NAMES}
    assert list(pika_private.NAMES) == NAMES


def test_the_installed_pika_has_them_all(connection):
    assert pika_private.missing_names(connection) == []


class Without:
    """Stands for one of pika's objects, as a release that has lost one name would make it."""

    def __init__(self, real, owner, lost):
        self.real, self.owner, self.lost = real, owner, lost

    def __getattr__(self, attribute):
        if f"{self.owner}.{attribute}" == self.lost:
            raise AttributeError(attribute)
        value = getattr(self.real, attribute)
        inner = {"_connection": "SelectConnection", "_transport": "transport"}.get(attribute)
        return Without(value, inner, self.lost) if inner else value


@pytest.mark.parametrize("name", NAMES)
def test_a_pika_that_lacks_one_is_refused_with_its_name_and_the_fix(connection, monkeypatch, name):
    monkeypatch.setattr(pika_private, "Channel", lambda *given: Without(Channel(*given), "Channel", name))
    with pytest.raises(UsageError, match=rf"has no {name}, which .* pip install"):
        pika_private.Internals(Without(connection, "Connection", name))
