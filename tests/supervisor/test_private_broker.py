"""The private broker on real nodes. A boot takes seconds, so each story checks several things."""

import contextlib
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import tenacity

import actors
import supervisor
from actors.errors import UsageError
from supervisor.private_broker import programs
from supervisor.private_broker.broker import PrivateBroker
from supervisor.private_broker.ports import Port
from supervisor.processes.child import Child
from tests.lab import broker as lab
from tests.lab.broker import channel_to
from tests.lab.waiting import until

SUPERVISOR = """
import pathlib, sys, time
from supervisor.private_broker.broker import PrivateBroker
broker = PrivateBroker(pathlib.Path(sys.argv[1]))
while True:
    broker.keep_running()
    time.sleep(0.1)
"""


class Share:
    """A supervisor's use of the private broker, with the news that it has heard."""

    def __init__(self, state):
        self.state = state
        self.broker = PrivateBroker(state)
        self.news = []

    def tend(self):
        if line := self.broker.keep_running():
            self.news.append(line)

    def until(self, condition):
        return until(lambda: self.tend() or condition(), 60, lambda: f"the private broker, after {self.news}")

    def until_up(self):
        return self.until(lambda: live_url(self.state))


def live_url(state):
    with contextlib.suppress(OSError):
        url = (state / "broker/url").read_text().strip()
        socket.create_connection(("127.0.0.1", urlsplit(url).port)).close()
        return url
    return None


def processes(state):
    """The keeper and all that works in the broker's folder."""
    folder = str(state / "broker")
    everyone = psutil.process_iter(["cwd", "cmdline"])
    return [each for each in everyone if each.info["cwd"] == folder or folder in (each.info["cmdline"] or [])]


def process(state, word):
    return next(each for each in processes(state) if any(word in part for part in each.info["cmdline"][:4]))


def listeners(state):
    found = []
    for each in processes(state):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [sock.laddr for sock in each.net_connections() if sock.status == "LISTEN"]
    return found


@pytest.fixture
def state(tmp_path):
    return tmp_path / "état de l'app"


@pytest.fixture
def join(state):
    with contextlib.ExitStack() as stack:

        def join():
            share = Share(state)
            stack.callback(share.broker.leave)
            return share

        yield join


@pytest.fixture(scope="module")
def systems_own():
    """Its scope has it found before `install` puts another server in its place."""
    return programs.find_programs()


@pytest.fixture(autouse=True)
def install(tmp_path, monkeypatch):
    """Makes a server the system's. To begin with, that is the one which the other tests use."""

    def install(server):
        monkeypatch.setattr(programs, "PACKAGED", server.parent)
        # The keeper is another process, and finds the server for itself.
        (tmp_path / "sitecustomize.py").write_text(
            f"import sys; sys.path.insert(0, {str(Path(supervisor.__file__).parents[1])!r})\n"
            f"from supervisor.private_broker import programs; programs.PACKAGED = {str(server.parent)!r}\n"
        )

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    install(lab.programs().server)
    return install


def stand_in(folder, version):
    """The files of an installed RabbitMQ, whose server fails to boot."""
    (folder / f"plugins/rabbit_common-{version}").mkdir(parents=True)
    (folder / "sbin").mkdir()
    server = folder / "sbin/rabbitmq-server"
    server.write_text("#!/bin/sh\nprintf '\\nBOOT FAILED\\n===========\\nERROR: disk full\\n\\nnoise\\n'\nexit 1\n")
    server.chmod(0o755)
    return server


def test_supervisors_share_one_private_node_and_the_last_to_leave_stops_it(state, join, monkeypatch):
    monkeypatch.setenv("RABBITMQ_NODENAME", "other@nowhere.invalid")
    monkeypatch.setenv("ERL_FLAGS", "+no-such-flag")
    first, second = join(), join()
    first.tend()
    url = second.until_up()
    assert first.news + second.news == [f"starting a private RabbitMQ node in {state / 'broker'}"]

    assert {address.ip for address in listeners(state)} <= {"127.0.0.1", "::1"}
    assert len({address.port for address in listeners(state)}) >= 3
    assert [path for path in (state / "broker").iterdir() if path.stat().st_mode & 0o077] == []
    command_lines = " ".join(part for each in processes(state) for part in each.info["cmdline"] or [])
    assert urlsplit(url).password not in command_lines
    assert (state / "broker/.erlang.cookie").read_text().strip() not in command_lines

    process(state, "keeper").terminate()  # as a signal to all our processes would
    first.broker.leave()
    with channel_to(url) as channel:
        channel.queue_declare("kept", durable=True)
    node = process(state, "beam")
    second.broker.leave()
    assert not node.is_running()
    until(lambda: not processes(state), 5)


@pytest.mark.slow
def test_a_node_comes_back_with_its_data_whatever_ended_it(state, join):
    share = join()
    url = share.until_up()
    with channel_to(url) as channel:
        channel.queue_declare("kept", durable=True, arguments={"x-queue-type": "quorum"})

    # A supervisor arrives while the node is stopping.
    node = process(state, "beam")
    leaving = threading.Thread(target=share.broker.leave)
    leaving.start()
    until(lambda: any("SIGTERM" in log.read_text() for log in state.glob("broker/log/*.log")))
    share = join()
    share.until(lambda: share.news)
    leaving.join()
    assert not node.is_running()
    assert share.until_up() == url
    assert share.news == [f"starting a private RabbitMQ node in {state / 'broker'}"]

    # The keeper is killed, and something takes the port in the meantime.
    process(state, "keeper").kill()
    until(lambda: not processes(state), 10)
    with socket.create_server(("127.0.0.1", urlsplit(url).port)):
        moved = share.until(lambda: live_url(state) != url and live_url(state))
    assert share.news[1:] == ["the private node died: its keeper process was killed or crashed; starting it again"]
    with channel_to(moved) as channel:
        channel.queue_declare("kept", passive=True)

    # The node is killed and wiped.
    process(state, "beam").kill()
    until(lambda: not processes(state), 10)
    shutil.rmtree(state / "broker/data")
    assert share.until_up() == moved
    assert share.news[2].startswith("the private node died: it was killed by signal 9")
    with channel_to(moved) as channel:
        channel.queue_declare("new", durable=True)

    # The whole state folder is deleted.
    node = process(state, "beam")
    state.rename(state.with_name("deleted"))
    share.until(lambda: not node.is_running())
    with channel_to(share.until_up()) as channel:
        channel.queue_declare("new", durable=True)


def test_an_ordinary_users_node_stops_when_the_last_supervisor_is_killed():
    with tempfile.TemporaryDirectory() as name:
        home = Path(name).resolve()
        python, identity = sys.executable, {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            python = python_for(identity)
        # Root's checkout and venv may be closed to others, and these modules need no library but tenacity.
        for package in actors, supervisor, tenacity:
            shutil.copytree(package.__path__[0], home / package.__name__)
        (home / "actors" / "__init__.py").write_text("")
        state = home / "state"
        child = Child([python, "-c", SUPERVISOR, state], home / "output", cwd=home, env={}, **identity)
        try:
            url = until(lambda: live_url(state), 60, lambda: f"the node: {(home / 'output').read_text()}")
            with channel_to(url) as channel:
                channel.queue_declare("mine", durable=True)
            assert process(state, "beam").uids().real != 0
            assert not any(file.path == str(home / "output") for file in process(state, "keeper").open_files())
        finally:
            child.kill()
            until(lambda: not processes(state), 40)
        assert any("SIGTERM" in log.read_text() for log in state.glob("broker/log/*.log"))


def python_for(identity):
    for python in sys.executable, "/usr/bin/python3":
        with contextlib.suppress(OSError):
            if subprocess.run([python, "-c", "import tomllib"], capture_output=True, **identity).returncode == 0:
                return python
    return pytest.skip("there is no Python 3.11 that other users may run")


def test_a_node_that_keeps_dying_is_reported_with_its_cause_and_retried_ever_more_slowly(install, tmp_path, join):
    install(stand_in(tmp_path, "4.2.5"))
    share = join()
    share.until(lambda: len(share.news) == 4)
    died = "the private node died: ERROR: disk full; starting it again"
    assert share.news[1:] == [died, f"{died} in 1 s", f"{died} in 2 s"]


def test_a_rabbitmq_that_is_too_old_is_refused_unless_a_newer_one_is_on_the_path(state, install, tmp_path, monkeypatch):
    old, new = stand_in(tmp_path / "old", "3.9.27"), stand_in(tmp_path / "new", "3.10.0")
    (tmp_path / "rabbitmq-server").touch(0o755)  # as Debian's wrapper in /usr/sbin, which runs the old one
    (tmp_path / "epmd").touch(0o755)
    install(old)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"is RabbitMQ 3\.9, and timers need 3\.10 or later\. Install a newer one"):
        PrivateBroker(state)
    monkeypatch.setenv("PATH", f"{tmp_path}:{new.parent}")
    assert programs.find_programs().server == new


def test_an_older_rabbitmq_is_not_let_near_a_newer_ones_data(state, install, tmp_path, join):
    install(stand_in(tmp_path, "3.13.7"))
    (state / "broker/data").mkdir(parents=True)
    (state / "broker/data/version").write_text("4.2")
    share = join()
    share.until(lambda: len(share.news) == 2)
    assert "its data is from RabbitMQ 4.2, and RabbitMQ 3.13 cannot open it" in share.news[1]
    assert not (state / "broker/console.log").exists()


@pytest.mark.slow
def test_data_from_3_10_is_left_whole_by_4_and_both_ways_out_work(state, install, join, systems_own):
    old, new = systems_own, lab.programs()
    if not (old.version == (3, 10) and new.version >= (4, 0)):
        pytest.skip("needs RabbitMQ 3.10 on the system, and scripts/release-check rabbitmq-4.2")

    def declare(server, **options):
        install(server)
        share = join()
        with channel_to(share.until_up()) as channel:
            channel.queue_declare("kept", durable=True, arguments={"x-queue-type": "quorum"}, **options)
        share.broker.leave()

    declare(old.server)
    install(new.server)
    share = join()
    share.until(lambda: len(share.news) == 2)
    share.broker.leave()
    assert "its data is from RabbitMQ 3.10, and RabbitMQ 4." in share.news[1]

    declare(old.server, passive=True)
    subprocess.run(re.search("`(mv .*)`", share.news[1])[1], shell=True, check=True)
    declare(new.server)
    assert (state / "broker/data.old/version").read_text() == "3.10"


def test_without_rabbitmq_the_error_says_what_to_install(state, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "PACKAGED", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="apt install rabbitmq-server"):
        PrivateBroker(state)


def test_an_unusable_state_folder_is_refused_with_the_fix(state):
    state.write_text("a file")
    with pytest.raises(UsageError, match=r"Not a directory.*--state-dir"):
        PrivateBroker(state)


def test_a_port_is_not_given_out_twice_even_while_nothing_listens_on_it():
    first = Port()
    second = Port(first.number)
    assert second.number != first.number
    first.release()
    second.release()
