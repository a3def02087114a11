"""Which values count as secrets, and the forms in which they are found in text."""

import json
import uuid
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors import App, BadArguments
from actors.masking import Mask, shortened, with_names

SECRET = "hunter2 & 'more' é\\"


def mask_of(names=(), headers=None, **arguments):
    return Mask(json.dumps(arguments).encode(), headers, names)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ({"user": "ann", "password": SECRET}, {"user": "ann", "password": "***"}),
        ({"rows": [{"API-Key": 12345}]}, {"rows": [{"API-Key": "***"}]}),
        ({"iban": SECRET, "note": f"is {SECRET}"}, {"iban": "***", "note": "is ***"}),
        ({"celery.encoded": ["application/x-yaml", "utf-8", "cGluOiAxMjM0"]}, {"celery.encoded": "***"}),
        ({"url": "amqp://ann:hunter2@host/"}, {"url": "amqp://ann:***@host/"}),
        ({"max_tokens": 500, "secretary": "bob"}, {"max_tokens": 500, "secretary": "bob"}),
    ],
)
def test_arguments_are_masked_by_their_names(arguments, shown):
    assert json.loads(mask_of(["iban"], **arguments).body) == shown


@pytest.mark.parametrize(
    "form", [str, repr, json.dumps, quote, lambda text: repr(text.encode()), lambda text: text[:14]]
)
def test_a_secret_is_masked_in_each_form_in_which_it_is_printed(form):
    masked = mask_of(password=SECRET).text(f"before {form(SECRET)} after")
    assert masked.replace("'", "").replace('"', "") in ("before *** after", "before b*** after")


def test_a_short_secret_is_masked_only_as_a_word():
    assert mask_of(cvv=123).text('"a.py", line 123: 123 is not 1234') == '"a.py", line 123: *** is not 1234'


def test_a_message_keeps_the_names_of_its_secrets_for_when_its_job_is_gone():
    mask = mask_of(headers=with_names({"authorization": "Bearer abcdefgh"}, ["iban"]), iban="DE02")
    assert (mask.body, mask.headers["authorization"], mask.text("abcdefgh")) == ('{"iban":"***"}', "***", "***")


def test_a_damaged_body_that_may_hold_a_secret_is_not_shown():
    assert "hunter2" not in Mask(b'{"password": "hunter2').body


@given(st.dictionaries(st.text(max_size=20), st.text() | st.text(min_size=300)), st.integers(30, 600))
def test_shortened_arguments_are_json_within_their_size(arguments, most):
    short = shortened(json.dumps(arguments).encode(), most)
    assert len(short) <= most
    assert isinstance(json.loads(short), dict | str)


def test_the_error_of_a_refused_send_does_not_quote_a_secret():
    @App("shop").task(secret="iban")
    def pay(iban: uuid.UUID | int):
        pass

    with pytest.raises(BadArguments, match=r"\*\*\*") as error:
        pay.signature.encode([], {"iban": "DE021203000000002020510000000000"})
    assert "DE02" not in str(error.value)
