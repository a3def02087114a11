"""A SQLite connection that is open across a fork makes the child believe that it holds the file's locks."""


def test_a_forked_childs_sends_are_stored_after_its_parent_has_gone(offline):
    offline.env["STORE_URL"] = str(offline.folder / "store.sqlite3")
    offline.install("forking_producer")
    offline.python("send_from_parent_and_child()")
    offline.wait_for("child has opened the store")
    # The last connection to close deletes the write-ahead log, and this one is the last unless the child has a lock.
    offline.python(
        "import sqlite3; db = sqlite3.connect('store.sqlite3'); db.execute('pragma schema_version'); db.close()"
    )
    offline.open("send")
    (sent,) = offline.wait_for("sent")
    assert offline.python(f"print(job.status({sent['id']!r}).state)").strip() == "waiting"
