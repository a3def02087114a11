"""A job that the broker does not serve says so, and holds up no other."""

import ssl
import subprocess
from urllib.parse import urlsplit

import pytest
from pika.exceptions import ConnectionClosedByBroker

from actors import BrokerRefused
from actors.broker import connection
from actors.broker.connection import Connection
from actors.broker.failures import as_ours
from actors.messages.topology import Topology
from actors.settings.addresses import parse
from tests.lab.broker import channel_to, delete, depth, suspended
from tests.lab.probe import now
from tests.lab.waiting import until


def test_queues_that_fall_silent_or_cannot_be_declared_stall_only_their_own_jobs_in_a_group(site, broker, relay):
    site.install("broker/group_with_bad_jobs")
    topology = Topology(site.name)
    with broker.channel() as channel:
        channel.queue_declare(topology.task("refused").key, durable=True, arguments={"x-queue-type": "classic"})
    site.python("bad.send()")
    host = site.start(AMQP_URL=relay.url(broker.url))
    site.wait_for("end", job="bad")
    site.wait_for("stuck")
    site.wait_for("beat")
    with suspended(broker, f"['%2F_{site.name}.task.bad', '%2F_{site.name}.loop.stuck']"):
        host.says(f"{site.name}.task.bad does not answer")
        site.python("good.send()")
        site.wait_for("end", job="good")
        site.wait_for("beat", since=now())
        assert [problem.partition(":")[0] for problem in site.json("status")["problems"]] == ["bad", "refused", "stuck"]
        assert "inequivalent arg" in site.job("refused")["problem"]
    assert relay.accepted == 3  # the supervisor's connection and the two actors'
    delete(broker, topology.task("refused").key, topology.task("good").key)
    site.python("bad.send(); refused.send(); good.send()")
    for job, runs in {"bad": 2, "refused": 1, "good": 2}.items():
        site.wait_for("end", runs, job=job)
    site.wait_for("stuck", since=now())
    until(lambda: not any(job["problem"] for job in site.json("status")["jobs"]))
    if broker.version < (4, 2):  # later ones can close a connection that binds a queue while it is being deleted
        assert relay.accepted == 3


def test_a_pause_lasts_when_every_host_is_replaced_by_one_with_no_state(site, broker):
    site.install("broker/group_with_bad_jobs")
    orders, first = Topology(site.name).orders.key, site.start()
    site.healthy()
    assert depth(broker, orders) is None
    for order, job in ("pause", "good"), ("pause", "beat"), ("pause", "bad"), ("resume", "bad"):
        site.ok(order, job)
    first.kill()
    paused_at = now()
    site.python("good.send(); bad.send()")
    for name in "bc":
        site.start(host=name)
    site.wait_for("end", job="bad")
    site.healthy(hosts=2)
    until(lambda: site.job("good")["state"] == site.job("beat")["state"] == "paused")
    assert not site.marks("start", job="good")
    assert all(beat["t"] < paused_at for beat in site.marks("beat"))
    site.host("b").kill()
    site.host("c").kill()
    until(lambda: 0 < depth(broker, orders) <= 2, what="all but the newest orders to have been dropped")


def test_a_connection_limit_is_named_with_the_fix(site, broker):
    site.install("broker/group_with_bad_jobs")
    vhost, user = f'<<"{site.name}">>', f'<<"{parse(broker.url, "")[0].user}">>'
    broker.eval(
        f'rabbit_vhost:add({vhost}, <<"lab">>),'
        f'rabbit_auth_backend_internal:set_permissions({user}, {vhost}, <<".*">>, <<".*">>, <<".*">>, <<"lab">>),'
        f'rabbit_vhost_limit:set({vhost}, [{{<<"max-connections">>, 1}}], <<"lab">>)'
    )
    url = urlsplit(broker.url)._replace(path=site.name).geturl()
    try:
        with channel_to(url):
            done = site.run("send", "good", "{}", AMQP_URL=url)
        assert "connection limit (1) is reached. Raise that limit" in done.stderr
    finally:
        broker.eval(f'rabbit_vhost:delete({vhost}, <<"lab">>)')


def test_a_broker_that_is_too_old_is_refused_by_its_version(broker, monkeypatch):
    monkeypatch.setattr(connection, "OLDEST_RABBITMQ", (99, 0))
    with pytest.raises(BrokerRefused, match=rf"is RabbitMQ {broker.version[0]}\.\d+.*Upgrade it to 3\.10"):
        Connection(parse(broker.url, "")[0], "test", 5, lambda: None)


def test_a_ca_that_python_3_13_refuses_gets_advice_that_helps(tmp_path):
    def issue(name, *more):
        argv = [
            "openssl",
            "req",
            "-x509",
            "-config",
            "empty.cnf",
            "-subj",
            f"/CN={name}",
            "-nodes",
            "-newkey",
            "ed25519",
        ]
        argv += ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-addext", "subjectKeyIdentifier=hash", *more]
        subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)

    (tmp_path / "empty.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
    issue("ca", "-addext", "basicConstraints=critical,CA:TRUE")
    issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "authorityKeyIdentifier=keyid")
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile=tmp_path / "ca.pem")
    server.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    client.verify_flags |= ssl.VERIFY_X509_STRICT  # its default from 3.13
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname="server"), server.wrap_bio(up, down, server_side=True)
    for end in ends:
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    with pytest.raises(ssl.SSLCertVerificationError) as refusal:
        ends[0].do_handshake()
    advice = str(as_ours(refusal.value, parse("amqps://server", "")[0]))
    assert ("key usage" in advice, "keyUsage=critical,keyCertSign" in advice) == (True, True)


def test_a_connection_that_the_broker_ends_with_an_internal_error_points_to_the_queues():
    error = ConnectionClosedByBroker(541, "INTERNAL_ERROR")
    advice = str(as_ours(error, parse("amqp://server", "")[0]))
    assert ("INTERNAL_ERROR" in advice, "a queue is not running" in advice, "`repair`" in advice) == (True, True, True)
