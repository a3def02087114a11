"""systemd, TLS, permissions, a cluster, and systems that lack something."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.lab.broker import Broker
from tests.lab.certificates import Certificates
from tests.lab.probe import now
from tests.lab.site import ROOT, Site
from tests.lab.systemd import Systemd
from tests.lab.waiting import until

needs_systemd = pytest.mark.skipif(bool(Systemd.unavailable()), reason=str(Systemd.unavailable()))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_verifies_even_for_an_odd_path(offline):
    offline.install("supervisor/loop_and_subscriber", '50% "of" $HOME/jobs.py')
    text = offline.ok("unit", "--only", "beat", "--grace", "2m", file='50% "of" $HOME/jobs.py')
    (unit := offline.folder / "odd.service").write_text(text)
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert "TimeoutStopSec=135" in text


def test_the_committed_unit_is_what_the_command_prints(offline):
    printed = offline.ok("unit", "--user", "example", file="examples/tasks.py", PWD=str(ROOT), cwd=ROOT)
    printed = printed.replace(sys.executable, f"{ROOT}/.venv/bin/python").replace(str(ROOT), "/srv/example/current")
    assert (
        printed.replace("PrivateTmp=no", "PrivateTmp=yes")
        == (ROOT / "examples" / "perennial-example.service").read_text()
    )


@needs_systemd
def test_under_systemd_it_starts_reloads_is_watched_and_stops_gently(tmp_path, broker):
    (shared := tmp_path / "shared").mkdir()
    site = Site(shared, broker.url)
    site.marks.path.chmod(0o666)
    file = "100% $odd/jobs.py"
    site.install("supervisor/loop_and_subscriber", file)
    text = site.ok("unit", "--user", "nobody", file=file).replace("WatchdogSec=30", "WatchdogSec=4")
    with Systemd(tmp_path, "perennial-test", text) as systemd:

        def environment(*lines):
            systemd.put(
                f"/etc/perennial/{site.name}.env",
                "\n".join([f"APP_NAME={site.name}", f"PROBE_FILE={site.marks.path}", f"PYTHONPATH={ROOT}", *lines]),
            )

        environment()
        systemd.systemctl("start", "perennial-test", check=False)
        assert (systemd.show("ActiveState"), systemd.show("NRestarts")) == ("failed", "0")
        assert "AMQP_URL is empty" in systemd.log()

        environment(f"AMQP_URL={broker.url}")
        systemd.systemctl("start", "perennial-test")
        assert systemd.show("ActiveState") == "active"
        site.wait_for("end")
        until(lambda: systemd.show("StatusText").startswith("2 jobs"))

        systemd.systemctl("reload", "perennial-test")
        until(lambda: "reloaded" in systemd.log() and systemd.show("ActiveState") == "active")

        systemd.run("sh", "-c", f"kill -STOP {systemd.show('MainPID')}")
        until(lambda: systemd.show("NRestarts") == "1" and systemd.show("ActiveState") == "active", 60)
        site.wait_for("end", job="beat", since=now())

        site.ok("send", "job", '{"wait": true}', file=file)
        site.wait_for("start", job="job")
        systemd.systemctl("stop", "--no-block", "perennial-test")
        until(lambda: "stopping" in systemd.log())
        site.open("go")
        until(lambda: systemd.show("ActiveState") == "inactive")
        assert (len(site.marks("end", job="job")), systemd.show("Result")) == (1, "success")


def test_log_lines_carry_priorities_when_they_go_to_the_journal(site):
    site.install("supervisor/loop_and_subscriber")
    (log := site.folder / "a-0.log").touch()
    host = site.start(JOURNAL_STREAM=f"{log.stat().st_dev}:{log.stat().st_ino}")
    site.ok("send", "job", '{"fail": true}')
    host.says("<3>[job] dead")
    assert "<4>[job] retried" in host.log
    assert all(re.match("<[3-6]>", line) for line in host.log.splitlines())


def test_tls_verifies_by_default_and_takes_a_private_ca_and_a_client_certificate(tmp_path):
    with (
        Certificates(tmp_path / "tls") as tls,
        Broker(tmp_path / "broker", tls.config) as broker,
        Site(tmp_path, None) as site,
    ):
        site.install("supervisor/loop_and_subscriber")
        trust, identity = f"?cacertfile={tls.ca}", f"&certfile={tls.client_cert}&keyfile={tls.client_key}"
        for url, error in (
            (tls.url(broker.url), "is not trusted"),
            (tls.url(broker.url, "127.0.0.1") + trust + identity, "is not trusted"),
            (tls.url(broker.url) + "?cacertfile=missing.pem", "cannot load missing.pem"),
            (tls.url(broker.url) + trust, "the broker at localhost"),
        ):
            done = site.run("send", "job", AMQP_URL=url)
            assert (done.returncode, error in done.stderr) == (1, True), done.stderr
        site.env["AMQP_URL"] = tls.url(broker.url) + trust + identity
        site.start()
        site.ok("send", "job")
        site.wait_for("end", job="job")


def test_the_manuals_permissions_are_enough(site, broker):
    pattern = re.search(r"set_permissions .* '(.*)' '\1' '\1'", (ROOT / "docs/how-to/deploy.md").read_text())[1]
    broker.ctl("add_user", site.name, "secret")
    broker.ctl("set_permissions", site.name, *[pattern.replace("shop", site.name)] * 3)
    site.env["AMQP_URL"] = f"amqp://{site.name}:secret@127.0.0.1:{broker.port}"
    site.install("supervisor/loop_and_subscriber")
    host = site.start()
    site.wait_for("end", 2, job="beat")
    site.python("app.publish(happened, fail=True)")
    site.letters(1)
    site.ok("dead", "replay", "--all")
    site.ok("pause", "beat")
    site.healthy()
    assert "refused" not in host.log.lower()


def test_several_urls_fail_over(site, broker, relay):
    site.install("supervisor/loop_and_subscriber")
    relay.silence()
    site.env["AMQP_URL"] = f"{relay.url(broker.url)}, amqp://127.0.0.1:1, {broker.url}"
    site.start()
    site.ok("send", "job")
    site.wait_for("end", job="job")


def test_without_the_linux_only_calls_it_still_runs_and_says_what_it_lacks(site):
    (site.folder / "sitecustomize.py").write_text("from actors import linux\nlinux.AVAILABLE = False\n")
    site.install("supervisor/loop_and_subscriber")
    host = site.start(PYTHONPATH=f"{ROOT}{os.pathsep}{site.folder}")
    site.wait_for("end")
    family = host.family()
    assert "This is not Linux" in host.log
    host.kill()
    until(lambda: not any(process.is_running() and process.status() != "zombie" for process in family))


def test_it_runs_on_a_python_that_was_built_without_memfd_create(site):
    (site.folder / "sitecustomize.py").write_text("import os\nvars(os).pop('memfd_create', None)\n")
    site.install("supervisor/loop_and_subscriber")
    host = site.start(PYTHONPATH=f"{ROOT}{os.pathsep}{site.folder}")
    site.wait_for("end")
    assert host.stop() == 0


def test_importing_tasks_is_cheap(offline):
    offline.install("supervisor/loop_and_subscriber")
    loaded = set(offline.python("import sys; print(*sys.modules)").split())
    assert not loaded & {"supervisor", "rich", "psutil", "multiprocess", "pika", "psycopg"}
