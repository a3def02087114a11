"""Events reach each subscriber of each service once."""

import os
import signal
from collections import Counter

from tests.lab.waiting import until


def test_two_instances_of_two_services_each_handle_1000_events_once(site):
    site.install("tasks/service")
    site.install("tasks/service", "marketing.py", SUFFIX="-marketing")
    for host, file in (("a", "jobs.py"), ("b", "jobs.py"), ("c", "marketing.py"), ("d", "marketing.py")):
        site.start(host=host, file=file)
    site.healthy(hosts=2)
    site.healthy(hosts=2, file="marketing.py")
    site.python("for user in range(1000): app.publish(registered, user_id=user, added_later=True)")
    runs = site.wait_for("ran", 2000)
    assert set(Counter((run["service"], run["user"]) for run in runs).values()) == {1}
    assert {run["host"] for run in runs} == set("abcd")


def test_a_retry_or_a_replay_reaches_only_the_subscriber_that_failed_even_if_it_was_down(site):
    site.install("tasks/steady_and_shaky")
    site.ok("send", f"{site.name}.happened")
    site.start()
    site.letters(1)
    site.open("fixed")
    site.ok("dead", "replay", "--all")
    assert [run["attempt"] for run in site.wait_for("ran", 3, job="shaky")] == [1, 2, 1]
    assert len(site.marks("ran", job="steady")) == 1


def test_a_subscriber_that_changes_its_event_no_longer_gets_the_old_one(site):
    site.install("tasks/changing_event", EVENT="old")
    host = site.start()
    site.healthy()
    site.install("tasks/changing_event", EVENT="new")
    host.reload()
    until(lambda: site.json("status")["leftovers"])
    site.python("app.publish(old, which='old'); app.publish(new, which='new')")
    assert [run["which"] for run in site.wait_for("ran")] == ["new"]


def test_the_send_command_says_when_an_event_does_not_fit_a_subscriber(site):
    site.install("tasks/typed_subscriber")
    done = site.run("send", f"{site.name}.joined", '{"userid": 1}')
    assert done.returncode == 0
    assert "dead letter of welcome" in done.stderr
    assert not site.run("send", f"{site.name}.joined", '{"user_id": 1}').stderr


def test_a_death_spends_an_attempt_although_a_reload_has_made_the_subscriber_tracked(site, postgres):
    site.env["STORE_URL"] = postgres.database()
    site.install("tasks/becoming_tracked", TRACK=False)
    host = site.start()
    site.python("app.publish(happened)")
    (first,) = site.wait_for("ran")
    site.install("tasks/becoming_tracked", TRACK=True)
    host.reload()
    os.kill(first["pid"], signal.SIGKILL)
    assert [run["attempt"] for run in site.wait_for("ran", 2)] == [1, 2]
