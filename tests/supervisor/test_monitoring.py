"""The health URLs, and the example alert rules on what real supervisors export."""

import json
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from collections import defaultdict

import pytest
from prometheus_client.parser import text_string_to_metric_families

from supervisor.monitoring import probes
from supervisor.monitoring.server import MonitoringServer
from supervisor.private_broker.ports import Port
from tests.lab.site import ROOT
from tests.lab.waiting import until

# The alerts wait for minutes or an hour, so Prometheus is told that each real second was ten minutes.
STRETCH = 600
MINUTES = 70


def get(port, path, method="GET"):
    """The status and the body, or (0, "") if nothing listens."""
    request = urllib.request.Request(f"http://127.0.0.1:{port.number}{path}", method=method)
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def scrape(port):
    """Maps each series, written as Prometheus would store it, to its value."""
    found = {}
    for family in text_string_to_metric_families(get(port, "/metrics")[1]):
        for sample in family.samples:
            labels = ",".join(f'{name}="{value}"' for name, value in sorted(sample.labels.items()))
            found[f'{sample.name}{{{labels},instance="{port.number}"}}'] = sample.value
    return found


def value(port, metric, *labels):
    series = scrape(port).items()
    return next(
        (v for name, v in series if name.startswith(f"perennial_{metric}{{") and all(x in name for x in labels)), None
    )


class Recording:
    """Scrapes of real supervisors, one for each minute of stretched time, and what the example rules make of them."""

    def __init__(self, folder, ports):
        self._file = folder / "alerts_test.json"
        self._start = time.time()
        self._scrapes = []
        self.go_on(ports, MINUTES)

    def go_on(self, ports, minutes):
        for _ in range(minutes):
            time.sleep(max(0, self._start + len(self._scrapes) * 60 / STRETCH - time.time()))
            self._scrapes.append({name: each for port in ports for name, each in scrape(port).items()})

    def _series(self):
        values = defaultdict(lambda: ["stale"] * len(self._scrapes))
        for minute, found in enumerate(self._scrapes):
            for name, number in found.items():
                metric = name.partition("{")[0]
                number -= self._start if metric.endswith("_timestamp_seconds") else 0
                values[name][minute] = f"{number * (STRETCH if metric.endswith('_seconds') else 1):.3f}"
        return [{"series": name, "values": " ".join(each)} for name, each in values.items()]

    def check(self, app, expected):
        """Checks that exactly these alerts fire at the end. Each is an alert's name and a job's, or "" for the app."""
        firing = [
            f'{{alertname="Perennial{alert}",app="{app}",name="{job}"}}'.replace(',name=""', "")
            for alert, job in expected
        ]
        test = {
            "expr": 'count by (alertname, app, name) (ALERTS{alertstate="firing"})',
            "eval_time": f"{len(self._scrapes) - 1}m",
            "exp_samples": [{"labels": labels, "value": 1} for labels in firing],
        }
        tests = [{"interval": "1m", "input_series": self._series(), "promql_expr_test": [test]}]
        self._file.write_text(json.dumps({"rule_files": [str(ROOT / "examples" / "alerts.yml")], "tests": tests}))
        done = subprocess.run(["promtool", "test", "rules", self._file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_alerts_fire_for_a_loop_that_hangs_is_paused_has_stopped_or_has_lost_its_hosts(site):
    site.install("supervisor/loops_in_trouble")
    first, second = Port(), Port()
    hosts = [
        site.start("--metrics", str(first.number), "--only", "well,hanging,paused,stopping"),
        site.start("--metrics", str(second.number), "--only", "elsewhere", host="b"),
    ]
    for port, job in (first, "well"), (second, "elsewhere"), (first, "hanging"), (first, "paused"), (first, "stopping"):
        until(lambda: value(port, "last_success_timestamp_seconds", job), 60)  # noqa: B023
    # While a loop succeeds, its deadline stays ahead of it.
    due = value(first, "success_due_timestamp_seconds", "hanging")
    until(lambda: value(first, "last_success_timestamp_seconds", "hanging") > due)
    assert value(first, "success_due_timestamp_seconds", "hanging") >= due + 2

    site.open("trouble")
    site.ok("pause", "paused")
    until(lambda: value(first, "state", 'state="paused"') and value(first, "state", 'state="stopped"'))
    until(lambda: (value(first, "run_age_seconds", "hanging") or 0) > 1)
    recording = Recording(site.folder, [first, second])
    troubles = [
        ("RunTooLong", "hanging"),
        ("JobPaused", "paused"),
        ("LoopStopped", "stopping"),
        *(("LoopNotSucceeding", job) for job in ("hanging", "paused", "stopping")),
    ]
    recording.check(site.name, troubles)

    hosts[1].kill()
    recording.go_on([first, second], 5)
    recording.check(site.name, [*troubles, ("JobHasNoHost", "elsewhere")])

    hosts[0].kill()
    recording.go_on([first, second], 5)
    recording.check(site.name, [("SupervisorGone", "")])


def test_the_health_urls_tell_a_host_from_its_fleet_and_its_broker(site, broker, relay):
    site.install("supervisor/loops_in_trouble")
    port = Port()
    site.open("trouble")
    host = site.start("--metrics", str(port.number), "--only", "hanging", AMQP_URL=relay.url(broker.url))
    until(lambda: get(port, "/ready") == (200, "ok\n"), 60)
    assert get(port, "/live") == get(port, "/live/?probe=1") == (200, "ok\n")
    assert get(port, "/ready", "HEAD") == (200, "")
    assert get(port, "/healthz")[0] == 404

    code, body = get(port, "/status")
    assert (code, json.loads(body).keys()) == (503, site.json("status").keys())
    assert "well: it has no live, subscribed actor" in json.loads(body)["problems"]
    site.start("--only", "well,paused,stopping,elsewhere", host="b")
    until(lambda: get(port, "/status")[0] == 200, 60)

    relay.cut()
    until(lambda: "the broker cannot be used" in get(port, "/ready")[1])
    until(lambda: get(port, "/status")[0] == 503)
    assert (get(port, "/ready")[0], get(port, "/live")[0]) == (503, 200)
    relay.heal()
    until(lambda: get(port, "/ready")[0] == get(port, "/status")[0] == 200, 60)

    until(lambda: value(port, "running", "hanging"), 60)
    host.signal(signal.SIGTERM)
    until(lambda: get(port, "/ready") == (503, "the supervisor is stopping\n"))
    assert get(port, "/live")[0] == 200


def test_a_stuck_main_loop_is_not_live_and_serves_no_old_metrics(monkeypatch):
    port = Port()
    port.release()
    with MonitoringServer("127.0.0.1", port.number, pytest.fail):
        assert [get(port, path)[0] for path in ("/live", "/metrics", "/ready")] == [200, 200, 503]
        monkeypatch.setattr(probes, "STUCK", 0)
        for path in "/live", "/metrics", "/ready":
            code, text = get(port, path)
            assert (code, "main loop has been stuck" in text) == (503, True)
