"""`doctor` finds what would go wrong in production, says how to mend it, and harms nothing."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab import broker as faults
from tests.lab.broker import Broker
from tests.lab.waiting import until


def found(report, result):
    findings = {}
    for finding in report["findings"]:
        if finding["result"] == result:
            findings[finding["check"]] = findings.get(finding["check"], "") + finding["text"]
    return findings


def queues_of(broker, app):
    names = broker.eval("[binary_to_list(element(4, Name)) || Name <- rabbit_amqqueue:list_names()]")
    return {name for name in names.split('"') if name.startswith(app)}


@pytest.fixture
def tenant(site, broker):
    """Gives the URL of a new user in a new vhost, with these permissions to configure, write and read."""
    made = []

    def tenant(*permissions):
        made.append(name := f"{site.name}-{len(made)}")
        it, rights = f'<<"{name}">>', ", ".join(f'<<"{each}">>' for each in permissions)
        broker.eval(f"""
            ok = rabbit_vhost:add({it}, <<"lab">>),
            ok = rabbit_auth_backend_internal:add_user({it}, <<"secret">>, <<"lab">>),
            ok = rabbit_auth_backend_internal:set_permissions({it}, {it}, {rights}, <<"lab">>)""")
        return name, f"amqp://{name}:secret@127.0.0.1:{broker.port}/{name}"

    site.install("commands/task_and_loop")
    return tenant


def test_a_live_system_is_found_well_and_left_as_it_was(site, broker, postgres):
    site.install("commands/task_and_loop", WITH_KEYED_TASK=True)
    site.env["STORE_URL"] = postgres.database()
    site.start()
    site.healthy()
    site.ok("pause", "job")
    site.ok("send", "job", '{"number": 1}')
    until(lambda: len([queue for queue in queues_of(broker, site.name) if ".timer." in queue]) == 14)
    before = queues_of(broker, site.name)
    output = site.ok("doctor", "--try-connections", AMQP_URL=f"{broker.url},{broker.url}", COLUMNS="80")
    text = " ".join(output.split())
    for phrase in (
        "runs RabbitMQ",
        "serve the same queues",
        "came back",
        "of the broker's",
        "of the store's",
        "starve",
    ):
        assert phrase in text
    assert "No problems" in text
    assert max(len(line) for line in output.splitlines() if str(site.folder) not in line) < 80
    until(lambda: queues_of(broker, site.name) == before)
    status = site.healthy()
    assert (status["dead_letters"], site.job("job")["backlog"], site.marks("ran")) == (0, 1, [])


def test_harmful_policies_and_a_connection_limit_are_found(site, broker, tenant):
    cases = {
        "delivery-limit of 5": {"delivery-limit": 5},
        "vanished": {"message-ttl": 500},
        "kept 100 of": {"max-length": 100, "overflow": "drop-head"},
        "refused some": {"max-length": 100, "overflow": "reject-publish"},
    }
    urls = []
    for rules in cases.values():
        vhost, url = tenant(*[f"^({site.name}[.].*|perennial[.]events)$"] * 3)
        faults.policy(broker, "[.]task[.]", rules, vhost)
        urls.append(url)
    broker.eval(f'rabbit_vhost_limit:parse_set(<<"{vhost}">>, "{{\\"max-connections\\": 2}}", <<"lab">>)')
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda url: site.run("doctor", "--json", "--try-connections", AMQP_URL=url), urls))
    for phrase, done in zip(cases, runs, strict=True):
        problems = found(json.loads(done.stdout), "problem")
        assert done.returncode == 1
        assert phrase in problems["policies"]
        assert '"Policies" in docs/reference/broker.md' in problems["policies"]
        assert problems.keys() == ({"policies", "connections"} if done is runs[-1] else {"policies"})
    assert "Only 2 could be opened" in problems["connections"]


def test_missing_permissions_are_named_with_the_command_that_grants_them(site, broker, tenant):
    _, url = tenant(f"^{site.name}[.](?!timer)", ".*", f"^{site.name}[.](?!loop)")
    (problem,) = [each for each in site.json("doctor", AMQP_URL=url)["findings"] if each["result"] == "problem"]
    assert f"may not configure {site.name}.timer." in problem["text"]
    assert f"write and read {site.name}.loop.tick. Run:" in problem["text"]
    broker.ctl(*shlex.split(problem["command"])[1:])
    assert site.json("doctor", AMQP_URL=url)["ok"]


def test_an_alarm_is_a_problem(site, alarm):
    site.install("commands/task_and_loop")
    alarm(True)
    assert found(site.json("doctor"), "problem").keys() == {"alarm"}


def test_a_bad_host_is_told_all_that_is_wrong_and_no_password(site, broker):
    site.install("commands/task_and_loop", WITH_KEYED_TASK=True)
    (site.folder / "file").touch()
    env = site.env | {
        "AMQP_URL": f"amqp://user:secret@127.0.0.1:1,amqp://user:secret@127.0.0.1:{broker.port}",
        "STORE_URL": "postgresql://user:secret@127.0.0.1:1/db",
        "STATE_DIRECTORY": str(site.folder / "file" / "state"),
    }
    command = ["sh", "-c", 'ulimit -n 64; exec "$0" -m supervisor jobs.py doctor --json', sys.executable]
    done = subprocess.run(command, cwd=site.folder, env=env, capture_output=True, text=True)
    problems = found(json.loads(done.stdout), "problem")
    assert (done.returncode, done.stderr) == (1, "")
    assert problems.keys() == {"node", "store", "file limit", "state folder"}
    assert "127.0.0.1:1 is unavailable" in problems["node"]
    assert "refused the login" in problems["node"]
    assert "secret" not in done.stdout


def test_with_no_broker_named_it_starts_and_makes_nothing(offline):
    offline.install("commands/task_and_loop")
    assert "set AMQP_URL" in found(offline.json("doctor"), "warning")["broker"]
    assert not (offline.folder / "state").exists()


@pytest.mark.slow
def test_small_limits_a_wrong_clock_and_urls_of_two_brokers_are_found(site, broker, tmp_path):
    site.install("commands/task_and_loop", CLOCK_IS_AHEAD=True)
    with Broker(tmp_path / "other", config="max_message_size = 100000\nchannel_max = 12") as other:
        report = site.json("doctor", AMQP_URL=other.url)
        assert "100,000 bytes" in found(report, "warning")["message size"]
        assert found(report, "problem").keys() == {"channels", "clock"}
        assert "ahead of the broker's" in found(report, "problem")["clock"]
        assert "one cluster" in found(site.json("doctor", AMQP_URL=f"{other.url},{broker.url}"), "problem")["cluster"]


def test_a_store_is_tried_if_a_job_is_tracked_or_if_it_is_only_named(offline):
    offline.install("commands/task_and_loop")
    assert "cannot be written" in found(offline.json("doctor", "--store", "missing/store.db"), "problem")["store"]
    offline.install("commands/one_tracked_task")
    assert "STORE_URL" in found(offline.json("doctor", AMQP_URL="amqp://127.0.0.1:1"), "problem")["store"]
