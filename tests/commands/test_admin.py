"""`Admin`, and the commands that ask what has failed and why a run waits."""

import contextlib
import json
import traceback
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as some
from msgspec.structs import replace

from actors.errors import UsageError
from actors.protocol.causes import cause_of
from actors.store import letters as stored_letters
from actors.store import migrations
from actors.store.store import Store
from supervisor import Admin
from supervisor.admin.errors import NotFound
from supervisor.admin.where import Where
from tests.commands.test_dead_in_store import a_letter
from tests.commands.test_runs import quick_on
from tests.lab.waiting import until
from tests.test_bad_input import refused

PIN = "pin-8675309"


def admin_of(site, host="a"):
    folder = site.folder / f"state-{host}"
    return Admin(site.name, broker=site.env["AMQP_URL"], store=site.env.get("STORE_URL"), state_dir=folder)


def trace(*frames):
    lines = [f'  File "{path}", line {line}, in {function}\n    {code}' for path, line, function, code in frames]
    return "\n".join(["Traceback (most recent call last):", *lines, "KeyError: 1"])


def test_a_failure_is_placed_in_the_users_code_and_keeps_its_group_over_a_deploy():
    library = ("/venv/lib/python3.11/site-packages/requests/api.py", 9, "get", "raise error")
    before = cause_of("KeyError: 1", trace(("/releases/1/shop.py", 40, "charge", "pay()"), library))
    after = cause_of("KeyError: 2", trace(("/releases/2/shop.py", 44, "charge", "pay()"), library))
    other_line = cause_of("KeyError: 1", trace(("/releases/2/shop.py", 45, "charge", "ship()"), library))
    assert (before.id, before.exception, after.place) == (after.id, "KeyError", "shop.py:44 in charge")
    assert other_line.id != before.id
    installed = [(f"/venv/lib/python3.11/site-packages/shop/{name}.py", 1, name, "go()") for name in ("jobs", "pay")]
    assert cause_of("KeyError", trace(*installed, library)).place == "pay.py:1 in pay"
    wrapper, celery = (
        (f"/venv/lib/python3.11/site-packages/{name}/call.py", 9, "call", "raise") for name in ("tenacity", "celery")
    )
    own = ("/releases/2/shop.py", 44, "charge", "pay()")
    assert cause_of("KeyError", trace(wrapper, own, wrapper)).place == "shop.py:44 in charge"
    assert cause_of("KeyError", trace(celery, own, celery)).place == "shop.py:44 in charge"
    assert cause_of("KeyError", trace(celery, *installed, celery)).place == "pay.py:1 in pay"
    assert cause_of("timed out after 5s", "") == cause_of("timed out after 10m", "")
    try:
        json.loads("{")
    except ValueError as error:
        assert cause_of("ValueError", "".join(traceback.format_exception(error))).place.startswith(Path(__file__).name)


def test_an_upgrade_groups_the_letters_that_a_store_has(store_url, monkeypatch):
    traceback = trace(("/app/shop.py", 40, "charge", "pay()"))
    with monkeypatch.context() as earlier, contextlib.closing(Store(store_url, "app")) as store:
        earlier.setattr(migrations, "STEPS", migrations.STEPS[:3])
        store.execute(
            "insert into $runs (app, job, id, state, body, sent) values (:app, 'a', 'm7', 'dead', :b, 0)", b=b"{}"
        )
        store.execute(
            """with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 1100)
            insert into $letters
                (app, id, job, kind, message_id, error, traceback, attempts, sent, died, host, announced)
            select :app, 'l' || n, 'a', 'task', 'm' || n, 'KeyError: ' || n, :traceback, 1, 0, 0, '', 1 from numbers""",
            traceback=traceback,
        )
    with contextlib.closing(Store(store_url, "app")) as store:
        groups = store.execute("select cause, count(*), count(short_body) from $letters group by cause")
    assert groups == [(cause_of("KeyError: 1", traceback).id, 1100, 1)]


@given(some.text(max_size=8) | some.integers() | some.booleans() | some.none(), some.booleans(), some.booleans())
def test_the_stores_test_of_an_argument_passes_whatever_matches(value, is_ascii, is_indented):
    body = json.dumps({"order": {"id": value}, "other": 1}, ensure_ascii=is_ascii, indent=is_indented or None)
    where = Where.read({"order.id": value})
    test, patterns = where.condition(":body")
    with contextlib.closing(Store(":memory:", "app")) as store:
        assert store.execute(f"select {test}", body=body, **patterns) == [(1,)]
    assert where.matches(body)
    assert not where.matches('{"order": {"id": "something else"}}')


@pytest.mark.parametrize("place", ["queue", "postgres", pytest.param("sqlite", marks=pytest.mark.slow)])
def test_failures_are_grouped_searched_and_replayed_by_kind_with_their_secrets_masked(site, request, place):
    if place == "postgres":
        site.env["STORE_URL"] = request.getfixturevalue("postgres").database()
    elif place == "sqlite":
        site.env["STORE_URL"] = str(site.folder / "store.sqlite3")
    site.install("commands/shop_in_trouble", TRACK=place != "queue")
    site.start("--only", "charge")
    site.python(f"""
        for order in range(1, 9):
            charge.send(order, {{"id": 2**60 + order, "name": "Zoë"}}, {PIN!r})
        charge.send(9, note="long " * 10_000)
    """)
    with admin_of(site) as admin:
        letters = admin.letters
        until(lambda: admin.status().hosts)
        until(lambda: len(letters.find().items) == 9)
        gateway, missing = letters.groups().items
        assert (gateway.count, gateway.exception, gateway.place.endswith("in charge")) == (6, "ConnectionError", True)
        assert (missing.count, missing.exception, missing.place.endswith("in look_up")) == (3, "KeyError", True)

        def orders(**filters):
            return sorted(json.loads(letters.get(each.id).body)["order_id"] for each in letters.find(**filters).items)

        assert orders(group=missing.id[:5].upper()) == [3, 6, 9]
        assert orders(error="100% OF ORDER 7") == [7]
        assert orders(where={"customer.id": 2**60 + 2, "customer.name": "Zoë"}) == [2]
        assert orders(where=["order_id=9"]) == [9]
        assert orders(error="1_0") == orders(error=PIN) == orders(older_than="1h") == []
        assert [group.count for group in letters.groups(error="order 7", newer_than="1h").items] == [1]
        first = letters.find(count=5)
        rest = letters.find(count=5, after=first.next)
        assert ([*first.items, *rest.items], rest.next) == (list(letters.each())[::-1], None)
        assert first.items[0].arguments.endswith(" bytes)")

        for mistake, hint in [
            ({"where": {"orderid": 1}}, "Did you mean 'order_id'"),
            ({"where": {"pin": PIN}}, "is a secret"),
            ({"job": "chrage"}, "Did you mean 'charge'"),
            ({"eror": "x"}, "Did you mean 'error'"),
            ({"error": ""}, "--error takes"),
            ({}, "Say which letters"),
        ]:
            with pytest.raises(UsageError, match=hint):
                letters.drop(**mistake)
        with pytest.raises(NotFound, match="no group"):
            letters.drop(group="ffffffff")

        shown = [site.ok("dead", "groups"), site.ok("dead", "list", "--json"), site.ok("dead", "show", gateway.latest)]
        if place != "queue":
            (run,) = site.json("runs", "list", "--where", "order_id=7")
            shown += [json.dumps(run), site.ok("runs", "show", run["id"])]
            assert len(admin.runs.find(where={"order_id": 9}).items) == 1
            refused(site.run("runs", "list", "--job", "charge", "--where", "order=7"), 2, "Did you mean 'order_id'")
        assert [text for text in shown if PIN in text or "***" not in text] == []

        site.python("charge.send(12)")
        until(lambda: len(letters.find().items) == 10)
        site.open("mended")
        changed = letters.replay(group=missing.id, until=missing.last)
        assert (changed.done, changed.later, changed.notes) == (3, 1, ["Left 1 letter that came meanwhile."])
        assert site.json("dead", "replay", "--group", gateway.id, "--where", "order_id=1") == {"replayed": 1}
        charged = {each["order_id"]: each["pin"] for each in site.wait_for("charged", 4)}
        assert charged == {1: PIN, 3: PIN, 6: PIN, 9: ""}
        assert site.json("dead", "drop", "--error", "gateway") == {"dropped": 5}
        assert orders() == [12]


@quick_on("sqlite")
def test_a_waiting_run_says_why_it_waits(keyed):
    site = keyed
    site.install("commands/shop_in_trouble")
    host = site.start()
    site.python("export.send(0), pack.send(0)")
    site.wait_for("exporting")
    site.wait_for("packing")
    limited, unserved, later, joined = site.python("""
        print(export.send(1), waited := pack.send(1), charge.later("1h").send(1), charge.after([waited]).send(2))
    """).split()
    with admin_of(site) as admin:

        def says(id, *causes):
            until(lambda: [each.cause for each in admin.runs.get(id).waits_for] == list(causes))
            return admin.runs.get(id).waits_for

        until(lambda: "1 run under way" in says(limited, "limit")[0].text)
        assert "no actor is free" in says(unserved, "no actor")[0].text
        assert "is due in" in says(later, "time")[0].text
        assert unserved in says(joined, "other runs")[0].text
        admin.pause("charge")
        says(later, "pause", "time")
        assert "charge is paused" in site.ok("runs", "show", later)
        site.open("done")
        host.stop()
        assert says(later, "no actor", "time")[0].text == "no supervisor runs charge"


@quick_on("sqlite")
def test_long_lists_come_in_pages(keyed):
    site = keyed
    site.install("commands/shop_in_trouble")
    site.python(f"""
        for number in range(7):
            charge.schedule(f"Shop {{number}}", every="1h", arguments={{"order_id": number, "pin": {PIN!r}}})
            pack.send(number)
        pack.schedule("shop", every="1h", arguments={{"number": 0}})
    """)
    with contextlib.closing(Store(site.env["STORE_URL"], site.name)) as store:
        letter = a_letter("gone", "id")
        stored_letters.add(store, [(replace(letter, id=f"{number:016x}"), False) for number in range(1200)])
        store.execute("update $runs set failing = 1, record = :record where id like '%Shop 3'", record='{"streak":2}')
    done = site.run("dead", "list")
    assert (len(done.stdout.splitlines()), "These are the latest 50" in done.stderr) == (51, True)
    site.start("--only", "export")
    with admin_of(site) as admin:

        def all_of(find, **filters):
            pages = [find(**filters)]
            while pages[-1].next:
                pages.append(find(**filters, after=pages[-1].next))
            return [item for page in pages for item in page.items]

        until(lambda: admin.status().hosts)
        assert len({letter.id for letter in all_of(admin.letters.find, count=700)}) == 1200
        assert len({run.id for run in all_of(admin.runs.find, count=3)}) == 7
        schedules = all_of(admin.schedules.find, count=3, name="SHOP")
        assert [each.name for each in schedules] == [*(f"Shop {number}" for number in range(7)), "shop"]
        assert json.loads(bytes(schedules[0].arguments))["pin"] == "***"
        assert [each.name for each in admin.schedules.find(state="failing").items] == ["Shop 3"]
        admin.schedules.pause("charge", ["shop 5"])
        assert [each.name for each in admin.schedules.find(state="paused").items] == ["Shop 5"]
        with pytest.raises(UsageError, match="no place in this list"):
            admin.runs.find(after="page 2")
