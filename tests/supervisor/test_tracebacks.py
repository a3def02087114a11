"""An error that comes out of a library is shown by the user's own line."""

import json

from actors.process.calling import describe
from actors.protocol.causes import place_of, without_libraries


def failure(function):
    try:
        function()
    except Exception as error:
        return describe(error)


def parse():
    json.loads("{")


def test_the_place_is_the_innermost_line_that_is_not_a_librarys():
    _, traceback = failure(parse)
    assert place_of(traceback) == f"test_tracebacks.py:{parse.__code__.co_firstlineno + 1}"
    short = [line.strip() for line in without_libraries(traceback).splitlines() if line.strip(" ~^")]
    assert short[-3:-1] == ['json.loads("{")', "… frames of libraries"]
    assert "JSONDecodeError" in short[-1]


def test_a_long_chain_of_causes_does_not_push_the_users_line_out():
    def wrap(depth=30):
        try:
            wrap(depth - 1) if depth else parse()
        except ValueError as error:
            raise ValueError("refused\n\tIs the server running?") from error

    summary, traceback = failure(wrap)
    assert summary == "ValueError: refused Is the server running?"
    assert "in failure" in traceback
    assert " … " not in traceback
