"""Reads the JSON Lines that `probe.mark` writes. It imports none of the product."""

import json


def read_entry(line):
    """A kill can cut a write short, and the next entry then continues its line. The unfinished entry is left out."""
    return json.loads(line[max(0, line.rfind(b'{"what": ')) :])


def read_entries(data):
    return [read_entry(line) for line in data.splitlines()]
