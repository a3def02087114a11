"""A dead letter whose texts the store refuses is stored with escapes, and does not hold up the others."""

import contextlib
import os

from actors.messages.envelope import Envelope
from actors.protocol.letters import letter_for
from actors.retry import Outcome
from actors.store import letters, tables
from actors.store.store import Store
from supervisor.store_watch import letter_rows


def test_a_letter_with_an_id_too_long_to_index_is_stored_with_its_error_and_body(postgres):
    too_long = os.urandom(8000).hex()
    arrived = [
        letter_for("mail", Envelope(b"{}", id, 1), Outcome("rejected", "no café"), "host", 2)
        for id in ("fine", too_long)
    ]
    with contextlib.closing(Store(postgres.database(), "shop")) as db:
        letter_rows.store(db, arrived)
        stored = map(letters.read, db.execute(tables.letters.FIND, ids=[letter.id for letter in arrived]))
        found = {letter.message_id: (letter.error, letter.body) for letter in stored}
    assert found == {"fine": ("no café", b"{}"), too_long[:255]: ("no caf\\xe9", b"{}")}
