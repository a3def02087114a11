"""What an adopted app's calls and settings become, in a sandbox."""

import base64
import json
import pickle
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from celery import Celery, chord, exceptions, signals
from kombu import serialization

from actors import Limit, UsageError
from actors.arguments import Payload
from actors.celery import adopt
from actors.protocol.letters import masked
from actors.testing import Sandbox
from tests.celery.tasks import declare


def outcomes(sandbox, job):
    return [run.outcome for run in sandbox.runs if run.job == job]


def in_celerys_queue(celery_app):
    """Takes the messages from Celery's own broker, and returns how many there were."""
    return celery_app.control.purge()


def test_arguments_arrive_as_celery_gives_them_whatever_the_annotations_say(celery_app, app):
    got = []

    @celery_app.task(bind=True, name="take")
    def take(self, number: int, /, *rest, **named):
        got.append((number, rest, named, self.request.id, self.request.headers["tenant"]))
        assert self.request.properties["app_id"] == "web"

    adopt(celery_app, app)
    values = (datetime.now(UTC), Decimal("1.10"), uuid.uuid4(), b"\xff", float("inf"))
    with Sandbox(app) as sandbox:
        id = take.apply_async(("7", *values), {"key": (1, 2)}, headers={"tenant": "acme"}, app_id="web").id
        sandbox.drain()
    assert got == [("7", values, {"key": [1, 2]}, id, "acme")]
    assert (sandbox.sent[0].arguments["number"], sandbox.dead) == ("7", [])
    assert in_celerys_queue(celery_app) == 0


@pytest.mark.parametrize("options", [{}, {"track": True}, {"once_per": "order"}])
def test_celerys_retry_is_our_retry_and_its_last_failure_a_dead_letter(celery_app, app, options):
    retries = []

    @celery_app.task(bind=True, name="flaky", autoretry_for=[KeyError], max_retries=2, default_retry_delay=60)
    def flaky(self, order):
        retries.append(self.request.retries)
        raise KeyError(order)

    adopt(celery_app, app, options={"flaky": options})
    with Sandbox(app) as sandbox:
        result = flaky.delay(7)
        sandbox.advance("59s")
        assert (retries, result.state) == ([0], "RETRY")
        sandbox.advance("62s")
    assert (retries, outcomes(sandbox, "flaky")) == ([0, 1, 2], ["retried", "retried", "dead"])
    assert (result.state, [letter.error for letter in sandbox.dead]) == ("FAILURE", ["KeyError: 7"])


@pytest.mark.parametrize("options", [{}, {"track": True}, {"once_per": "order"}])
def test_a_retry_with_other_arguments_runs_with_those(celery_app, app, options):
    @celery_app.task(bind=True, name="pages")
    def pages(self, order, seen):
        if len(seen) < 2:
            seen.append(self.request.retries)
            raise self.retry(countdown=1)
        return seen

    adopt(celery_app, app, options={"pages": options})
    with Sandbox(app) as sandbox:
        result = pages.delay(7, [])
        sandbox.advance("5s")
    assert result.result == [0, 1]


def test_our_options_see_arguments_by_name_however_the_call_was_made(celery_app, app):
    @celery_app.task(name="shop.charge", autoretry_for=[ValueError], max_retries=1, default_retry_delay=1)
    def charge(order, pin):
        if order == 2:
            raise ValueError(pin)

    adopt(celery_app, app, options={"shop.*": {"once_per": "order"}, "shop.charge": {"secret": "pin"}})
    with Sandbox(app) as sandbox:
        charge.delay(1, "a")
        charge.delay(order=1, pin="b")
        charge.delay(2, "86420")
        sandbox.advance("2s")
    assert outcomes(sandbox, "shop.charge") == ["succeeded", "duplicate", "retried", "dead"]
    assert "86420" not in repr(sandbox.runs)
    assert "86420" not in repr(masked(sandbox.dead[0], app.jobs["shop.charge"].secret))


def test_a_sender_that_has_not_imported_the_task_reaches_it_by_name(celery_app, app):
    adopt(celery_app, app)
    with Sandbox(app) as sandbox:
        result = celery_app.send_task("late", [2], {"b": 3}, countdown=10)
        declare(celery_app, "late", lambda a, b: a * b)
        sandbox.advance("11s")
    assert (result.result, outcomes(sandbox, "late")) == (6, ["succeeded"])


def test_ignore_succeeds_and_reject_is_a_dead_letter_unless_it_requeues(celery_app, app):
    errors = [exceptions.Ignore(), exceptions.Reject("no"), exceptions.Reject("later", requeue=True)]

    @celery_app.task(name="picky", bind=True, acks_late=True)
    def picky(self):
        if not self.request.delivery_info["redelivered"]:
            raise errors.pop(0)

    adopt(celery_app, app)
    with Sandbox(app) as sandbox:
        results = [picky.delay() for _ in range(3)]
        sandbox.advance("1s")
    assert outcomes(sandbox, "picky") == ["succeeded", "dead", "interrupted", "succeeded"]
    assert [each.state for each in results] == ["PENDING", "FAILURE", "SUCCESS"]


def test_revoke_cancels_a_tracked_task_and_warns_of_any_other(celery_app, app, caplog):
    tracked = declare(celery_app, "tracked")
    plain = declare(celery_app, "plain")
    adopt(celery_app, app, options={"tracked": {"track": True}})
    with Sandbox(app) as sandbox:
        revoked, kept = (tracked.apply_async(task_id=id, countdown=5) for id in ("a", "a.b"))
        revoked.revoke()
        assert caplog.text == ""
        plain.delay().revoke()
        sandbox.advance("6s")
    assert (revoked.state, kept.state) == ("REVOKED", "SUCCESS")
    assert "Give its task track=True" in caplog.text


def test_revoking_a_waiting_member_fails_its_chord_and_sends_task_revoked_once(celery_app, app):
    part, body = declare(celery_app, "part"), declare(celery_app, "body")
    adopt(celery_app, app, options={"part": {"track": True}})
    told = []

    def on_revoked(request, terminated, expired, **_):
        told.append((request.id, terminated, expired))

    signals.task_revoked.connect(on_revoked, sender=part)
    with Sandbox(app) as sandbox:
        result = chord([part.s(), part.s().set(countdown=60, task_id="late")])(body.s())
        sandbox.drain()
        celery_app.control.revoke("late")
        celery_app.control.revoke("late")
        sandbox.advance("2m")
    assert (result.state, outcomes(sandbox, "body")) == ("FAILURE", [])
    assert told == [("late", False, False)]


def test_a_calls_own_queue_or_priority_is_warned_of_once(celery_app, app, caplog):
    celery_app.conf.task_routes = {"mail": {"queue": "post"}}
    celery_app.conf.beat_schedule = {"nightly": {"task": "mail", "schedule": 60, "options": {"queue": "slow"}}}
    mail = declare(celery_app, "mail")
    adopt(celery_app, app)
    with Sandbox(app):
        mail.delay()
        mail.apply_async(queue="post")
        celery_app.send_task("elsewhere")
        assert caplog.messages == []
        for number in 1, 2:
            mail.apply_async(queue=f"urgent {number}")
            mail.apply_async(priority=number)
    queue, priority = caplog.messages
    assert "A call of mail has queue='urgent 1', which is ignored" in queue
    assert "A call of mail has priority=1, which is ignored" in priority
    assert any("'nightly' of beat_schedule has queue='slow'" in each for each in app.adoption.warnings)


@pytest.mark.parametrize(("how", "left"), [({"exclude": "billing.*"}, 1), ({"send": False}, 2)])
def test_some_or_all_sends_can_stay_with_celery(celery_app, app, how, left):
    ours = declare(celery_app, "ours")
    adopt(celery_app, app, **how)
    with Sandbox(app) as sandbox:
        ours.delay()
        celery_app.send_task("billing.charge")
    assert (in_celerys_queue(celery_app), len(sandbox.sent)) == (left, 2 - left)


def test_eager_mode_is_left_to_celery(celery_app, app):
    celery_app.conf.task_always_eager = True
    adopt(celery_app, app)
    assert declare(celery_app, "double", lambda x: 2 * x).delay(4).get() == 8


def test_settings_become_options(celery_app, app):
    celery_app.conf.update(worker_concurrency=3, worker_max_memory_per_child=204800, task_routes={"mail.*": "mail"})
    declare(celery_app, "mail.send", time_limit=30, acks_late=True)
    declare(celery_app, "report", rate_limit="10/m")
    declare(celery_app, "heavy")
    adopt(celery_app, app, options={"heavy": {"processes": 2}})
    jobs = {job.name: job for job in app.spec().jobs}
    mail, report, heavy = jobs["mail.send"], jobs["report"], jobs["heavy"]
    assert (mail.pool, mail.least, mail.most, mail.memory) == ("group mail", 1, 3, 200 * 2**20)
    assert (mail.timeout, mail.attempts, report.timeout, report.attempts) == (30, 5, None, 1)
    assert (report.pool, report.terms.limit_terms) == ("group celery", Limit("any", rate="10/m").terms)
    assert (heavy.pool, heavy.most) == ("heavy", 2)


def test_what_is_not_carried_is_listed(celery_app, app):
    celery_app.conf.update(worker_max_tasks_per_child=5, worker_send_task_events=True, task_default_priority=3)
    other = Celery("forgotten", broker="memory://", set_as_current=False, fixups=[])
    adopt(celery_app, app)
    app.spec()
    found = [[word for word in ("per_child", "Flower", "priority") if word in each] for each in app.warnings]
    assert sorted(filter(None, found)) == [["Flower"], ["per_child"], ["priority"]]
    assert any(f"another Celery app, {other.main!r}" in each for each in app.warnings)


@pytest.mark.parametrize(
    ("settings", "task", "options", "phrase"),
    [
        ({"task_serializer": "pickle"}, {}, {}, "task_serializer is 'pickle'.*Use 'json'"),
        ({"result_serializer": "pickle"}, {}, {}, "result_serializer is 'pickle'"),
        ({}, {"serializer": "pickle"}, {}, "task job cannot be adopted: its serializer is 'pickle'.*exclude="),
        ({"task_protocol": 1}, {}, {}, "task_protocol"),
        ({}, {"rate_limit": "often"}, {}, "Write it as '10/m'"),
        ({}, {}, {"jobs": {}}, "no adopted task. Did you mean 'job'"),
        ({}, {}, {"job": {"trak": True}}, "Did you mean 'track'"),
        ({}, {}, {"job": {"once_per": "nothing"}}, "task job cannot be adopted.*not an argument"),
        ({}, {}, {"job": True}, "dict of dicts"),
    ],
)
def test_what_cannot_work_is_refused_at_load(celery_app, app, settings, task, options, phrase):
    celery_app.conf.update(settings)

    @celery_app.task(name="job", **task)
    def job(): ...

    with pytest.raises(UsageError, match=phrase):
        adopt(celery_app, app, options=options)
        app.spec()


def test_another_serializer_works_if_it_is_accepted_but_pickle_never_does(celery_app, app):
    serialization.register("backwards", lambda x: json.dumps(x)[::-1], lambda x: json.loads(x[::-1]), "text/backwards")
    celery_app.conf.accept_content = ["json", "backwards", "pickle"]
    double = declare(celery_app, "double", lambda x: 2 * x)
    adopt(celery_app, app)
    pickled = ["application/x-python-serialize", "binary", base64.b64encode(pickle.dumps({"x": 1})).decode()]
    with Sandbox(app) as sandbox:
        result = double.apply_async([4], serializer="backwards")
        sandbox.drain()
        with pytest.raises(UsageError, match="unpickled"):
            double.apply_async([4], serializer="pickle")
        with pytest.raises(ValueError, match="untrusted content"):
            app.jobs["double"].sender.send_encoded([Payload(b'{"celery.encoded":%b}' % json.dumps(pickled).encode())])
    assert result.result == 8


def test_the_arguments_of_adopt_are_checked(celery_app, app):
    with pytest.raises(UsageError, match="the Celery app and then ours"):
        adopt(app, celery_app)
    adopt(celery_app, app)
    with pytest.raises(UsageError, match="already"):
        adopt(celery_app, app)


def test_an_app_that_adopts_nothing_never_imports_celery():
    program = "import sys, actors.actor, actors.testing, supervisor.main; exit('celery' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
