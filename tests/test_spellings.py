"""Values as other tools spell them: taken if they have one meaning, and refused with both if they have two."""

import subprocess
import sys
from array import array
from decimal import Decimal
from pathlib import Path

import pytest

from actors import App, Limit, UsageError, current
from actors.durations import seconds
from actors.options import memory
from actors.scheduling import cron
from actors.testing import Sandbox

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("text", "value"),
    [("PT15M", 900), ("P1DT12H", 129600), ("p2w", 1209600), ("PT0,5S", 0.5), ("1H30M", 5400), ("5 MIN", 300)],
)
def test_a_duration_with_one_meaning_is_taken(text, value):
    assert seconds(text, "every") == value


@pytest.mark.parametrize("text", ["P", "PT", "P1H", "PT1D", "P1DT", "P1D2"])
def test_broken_iso_8601_is_no_duration(text):
    with pytest.raises(UsageError, match="not a duration"):
        seconds(text, "every")


@pytest.mark.parametrize(
    ("read", "texts", "words"),
    [
        (lambda text: seconds(text, "every"), ["1M", "3 M", "1M2d"], "minutes or months.*@monthly"),
        (lambda text: seconds(text, "keep_keys"), ["P1M", "P1Y2D", "1mo", "2 Months", "1y"], "lengths vary.*'30d'"),
        (lambda text: Limit("l", rate=text), ["1.000/h", "1,000/h"], "thousands or decimals.*1000 or as 1\\."),
        (lambda text: Limit("l", rate=text), ["100/M", "5/3M", "9 per M"], "a minute or a month"),
        (memory, ["1.500MB"], "1500 or as 1.5"),
        (cron.clean, ["0 0 9 ? * 2", "0 9 ? * 2-6", "0 0 9 ? * 2#1", "0 0 9 ? * 2L"], "Tuesday in cron, but Monday"),
    ],
)
def test_a_value_with_two_meanings_is_refused_with_both(read, texts, words):
    for text in texts:
        with pytest.raises(UsageError, match=words):
            read(text)


def test_their_plain_neighbours_are_still_taken():
    rates = [Limit("l", rate=text).interval for text in ("0.125/s", "1.25/s", "1.2500/s", "60/MIN")]
    assert rates == [8, 0.8, 0.8, 1]
    lines = ["0 0 9 ? * mon#2", "0 0 9 * * 2", "0 0 9 ? * 0-4", "0 0 9 2 * ?"]
    assert list(map(cron.clean, lines)) == ["0 9 * * mon#2", "0 9 * * 2", "0 9 * * 0-4", "0 9 2 * *"]


def test_progress_takes_decimals_and_a_list_takes_an_array():
    app = App("shop")

    @app.task(track=True)
    def count(ids: list[int]) -> list[int]:
        with pytest.raises(UsageError, match="takes numbers"):
            current().progress(Decimal("sNaN"))
        current().progress(Decimal(1), of=Decimal("2.5"))
        return ids

    with Sandbox(app, eager=True):
        status = count.status(count.send(array("i", [7])))
    assert (str(status.progress), status.result) == ("1/2.5", [7])


def test_a_values_list_is_sent_as_a_list_wherever_it_is():
    done = subprocess.run([sys.executable, "-m", "tests.apps.query_sets"], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "[1, 2]",
        "{'groups': {1, 2}}",
        "[(1, 'a'), (2, 'b')]",
        "[1, 2]",
        "ids cannot be sent: <Group: a> is a Group, which has no form in JSON",
    ], done.stderr


@pytest.mark.skipif(sys.version_info < (3, 12), reason="`type` statements are new in Python 3.12")
@pytest.mark.parametrize(
    "statement", ["type Tree = int | list[Tree]", "type Tree = Tree", "type Tree[T] = set[Tree[T]]"]
)
def test_an_alias_that_contains_itself_is_refused_with_the_arguments_name(statement):
    names = {}
    exec(statement, names)  # this file must also load on Python 3.11

    tree = names["Tree"]

    def walk(root: list[tree]): ...

    app = App("shop")
    app.task(walk)
    with pytest.raises(UsageError, match="decode root: the type alias Tree contains itself"):
        app.spec()
