"""`monitor=`: an outside service hears of each slot's start and end, once."""

import threading
from datetime import timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from actors import App, RetryPolicy, UsageError
from tests.lab.waiting import until


@pytest.fixture
def service():
    """A monitor that notes its requests. It never answers /silent, refuses /unknown, and fails its first /dies."""
    closing = threading.Event()
    failed_once = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/silent"):
                closing.wait()
                return
            if self.path.startswith("/unknown"):
                status = 404
            elif self.path.startswith("/dies") and failed_once.acquire(blocking=False):
                status = 503
            else:
                status = 200
                server.heard.append(self.path)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        closing.set()
        server.shutdown()


def test_a_slot_gives_one_start_and_one_end_over_hosts_retries_and_deaths(site, service):
    site.env["MONITOR"] = f"http://127.0.0.1:{service.server_port}"
    site.install("loops/monitored")
    hosts = [site.start(host=name) for name in "ab"]
    site.wait_for("check-in", 4)
    until(lambda: len(service.heard) >= 5)
    site.wait_for("snoozed", 3)
    site.wait_for("unheard", 10)  # a monitor that never answers delays no run
    for host in hosts:
        host.signal(15)
    for host in hosts:
        host.stop()

    def heard(job):
        return [path.removesuffix("?key=hush") for path in service.heard if path.startswith(f"/{job}")]

    assert heard("recovers") == ["/recovers/start", "/recovers"]
    assert sorted(heard("dies")) == ["/dies/fail", "/dies/start"]  # two hosts may send these
    assert heard("snoozes") == ["/snoozes/start"]
    for job, ending in ("recovers", "ok"), ("dies", "error"):
        start, end = (each["event"] for each in site.marks("check-in") if job in each["event"]["monitor_slug"])
        assert (start["status"], end["status"], end["check_in_id"]) == ("in_progress", ending, start["check_in_id"])
        assert end["monitor_config"]["schedule"] == {"type": "interval", "value": 60, "unit": "minute"}
    log = "".join(host.log for host in hosts)
    assert 2 <= log.count("could not ping its monitor at 127.0.0.1: HTTP Error 404") <= 4  # once a URL and host
    assert "hush" not in log


def monitor_of(name="report", **options):
    return App("shop").loop(name=name, **options)(lambda: None).monitor


def test_sentry_is_given_the_loops_own_rule_and_zone_and_time_for_all_attempts():
    retry = RetryPolicy(attempts=3, first="5m", factor=1)
    options = {"cron": "@daily", "tz": "europe/berlin", "jitter": "90s", "timeout": "10m", "retry": retry}
    monitor = monitor_of("Nightly.report", monitor=" Sentry ", **options)
    assert monitor.slug == "shop-nightly-report"
    assert monitor.config == {
        "schedule": {"type": "crontab", "value": "0 0 * * *"},
        "timezone": "Europe/Berlin",
        "checkin_margin": 3,
        "max_runtime": 41,
    }


def test_long_names_get_different_slugs_that_sentry_accepts():
    slugs = {monitor_of("x" * 60 + last, every="1h", monitor="sentry").slug for last in "ab"}
    assert [len(slug) for slug in slugs] == [50, 50]


def test_a_url_as_it_is_pasted_keeps_its_query():
    monitor = monitor_of(every="1h", monitor=" https://example.com/ping/größe/?create=1#top\n")
    assert monitor.url_for("failure") == "https://example.com/ping/gr%C3%B6%C3%9Fe/fail?create=1"
    assert "ping" not in repr(monitor)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"every": "1h", "monitor": "example.com/hush"}, "starts with https://"),
        ({"every": "1h", "monitor": "file:///hush"}, "starts with https://"),
        ({"every": "1h", "monitor": "https://example.com:hush/"}, "starts with https://"),
        ({"every": "1h", "monitor": ""}, "give None"),
        ({"every": "1h", "monitor": True}, "takes 'sentry'"),
        ({"every": "1h", "monitor": "https://ann:hush@example.com/"}, "user or a password"),
        ({"every": "30s", "monitor": "sentry"}, "one run a minute"),
        ({"cron": "*/5 * * * * *", "monitor": "sentry"}, "five fields"),
        ({"cron": "@daily", "tz": timezone(timedelta(hours=2)), "monitor": "sentry"}, "named zone"),
    ],
)
def test_a_monitor_that_cannot_work_is_refused_without_quoting_its_url(options, words):
    with pytest.raises(UsageError, match=words) as caught:
        monitor_of(**options)
    assert "hush" not in str(caught.value)
