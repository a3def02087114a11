"""Jobs that sleep while they are idle, and that take turns at the host's ceiling."""

import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.messages.topology import Queue, Topology, as_version_1
from supervisor.processes import host_limits
from supervisor.sleeping import awake_pools
from supervisor.sleeping.awake_pools import AwakePools, PoolActivity
from tests.lab import broker as faults
from tests.lab.cluster import Cluster
from tests.lab.probe import now
from tests.lab.site import Site
from tests.lab.waiting import until

# The loop's actor shows that `on_start` works, so no other has to.


def states(site):
    return {job["name"]: job["state"] for job in site.json("status")["jobs"]}


def test_past_eight_tasks_the_rest_sleep_wake_at_a_message_and_sleep_again(site):
    site.install("supervisor/twelve_tasks", WITH_KEPT_TASK=True)
    host = site.start()
    site.healthy()
    assert [name for name, state in states(site).items() if state != "asleep"] == ["kept"]
    site.python("app.jobs['job0'].send()")
    site.wait_for("end")
    site.python("[app.jobs[f'job{number}'].send() for number in range(1, 9)]")
    assert {run["attempt"] for run in site.wait_for("end", 9)} == {1}
    site.wait_for("left", timeout=120)
    until(lambda: not host.actors("job0"))
    assert states(site)["job0"] == "asleep"
    assert len(host.family()) == 1 + 8 + 1
    site.python("app.jobs['job0'].send()")
    site.wait_for("end", 2, job="job0")
    assert len(site.marks("start")) == 10
    assert "died" not in host.log


def test_one_message_wakes_one_host_of_three_and_costs_one_delivery_in_a_queue_that_0_2_0_made(site, broker):
    site.install("supervisor/sleepers", WAKES_SLOWLY=True)
    route = Topology(site.name).task("job")
    old = as_version_1(next(need for need in route.needs if isinstance(need, Queue)))
    with broker.channel() as channel:
        channel.queue_declare(old.name, durable=True, arguments=dict(old.arguments))
    broker.ctl("set_policy", site.name, f"^{site.name}.(task|on)", '{"delivery-limit": 1}')
    for name in "abc":
        site.start(host=name)
    site.healthy(hosts=3)
    site.open("slow")
    site.python("job.send(); app.publish(happened)")
    assert [run["attempt"] for run in site.wait_for("end", 2)] == [1, 1]
    site.python("for _ in range(5): job.send(); time.sleep(0.2)")
    site.wait_for("end", 7)
    assert len(site.marks("woke")) == 3 + 2
    assert len(site.marks("start")) == 7


def test_a_pause_a_reload_a_deleted_queue_and_an_alarm_leave_it_able_to_wake(site, broker, alarm):
    site.install("supervisor/sleepers")
    host = site.start()
    site.healthy()
    assert "is paused" in site.ok("pause", "job")
    site.python("job.send()")
    host.reload()
    queue = Topology(site.name).task("subscriber", f"{site.name}.happened").key
    faults.delete(broker, queue)
    until(lambda: faults.depth(broker, queue) == 0)
    assert site.healthy() and states(site)["job"] == "paused"
    assert not host.actors("job")
    site.ok("resume", "job")
    site.wait_for("end", job="job")

    host.signal(signal.SIGSTOP)  # so that the message is still there when the alarm comes
    site.python("app.publish(happened)")
    alarm(True)
    host.signal(signal.SIGCONT)
    site.wait_for("end", job="subscriber")


def test_a_woken_actor_makes_its_queue_again_if_that_has_gone_since_the_waker_had_its_message(site, broker):
    site.install("supervisor/sleepers", WAKES_AT_GATE=True)
    site.start()
    site.healthy()
    site.open("hold")
    site.python("job.send()")
    site.wait_for("woke", 2)
    faults.delete(broker, queue := Topology(site.name).task("job").key)
    site.open("go")
    until(lambda: faults.depth(broker, queue) == 0)
    site.python("job.later('0.2s').send()")
    site.wait_for("end")
    assert len(site.marks("woke")) == 2


@pytest.mark.slow
def test_a_reload_proves_on_start_even_if_every_job_sleeps(site):
    site.install("supervisor/one_sleeper")
    host = site.start()
    site.healthy()
    until(lambda: states(site)["job"] == "asleep", 120)
    site.install("supervisor/one_sleeper", FAILS_ON_START=True)
    host.signal(signal.SIGHUP)
    host.says("job died as it started")
    site.install("supervisor/one_sleeper")
    site.ok("send", "job")
    site.wait_for("end")


def test_a_job_that_cannot_wake_is_unhealthy(site):
    site.install("supervisor/sleepers")
    site.install("supervisor/sleepers", "good/jobs.py")
    host = site.start()
    site.healthy()
    site.install("supervisor/failing_to_wake")
    host.titled("(template)")[0].kill()
    until(lambda: "job: it cannot wake" in str(site.json("status", file="good/jobs.py")["problems"]))
    site.python("job.send()", module="good.jobs")
    site.install("supervisor/sleepers")
    site.wait_for("end")


def test_at_the_ceiling_jobs_take_turns_and_none_starves(site):
    site.install("supervisor/twelve_tasks", MARKS_WAKING_AND_LEAVING=True)
    site.start("--max-actors", "2")
    site.python("[app.jobs[f'job{number}'].send_many([{'seconds': 0.05}] * 5000) for number in (0, 1)]")
    site.wait_for("end", job="job1")
    site.python("[app.jobs[f'job{number}'].send_many([{}] * 3) for number in range(2, 12)]")
    for number in range(2, 12):
        site.wait_for("end", 3, 120, job=f"job{number}")
    site.wait_for("end", since=now(), job="job0")
    alive = 0
    for entry in site.marks():
        alive += {"woke": 1, "left": -1}.get(entry["what"], 0)
        assert alive <= 2
    starts = site.marks("start")
    assert len({run["id"] for run in starts}) == len(starts)
    assert {run["attempt"] for run in starts} == {1}


def test_a_sleeping_job_with_keys_or_a_group_wakes_and_a_crash_still_costs_its_attempts(site, tmp_path):
    site.install("supervisor/sleeping_keys_and_group")
    site.start(STORE_URL=str(tmp_path / "store"))
    site.env["STORE_URL"] = str(tmp_path / "store")
    site.healthy()
    site.python("keyed.send(1); keyed.send(1); one.send(); other.send(); crash.send()")
    site.letters(1)
    assert sorted(run["job"] for run in site.wait_for("end", 3)) == ["keyed", "one", "other"]
    assert [run["attempt"] for run in site.marks("crash")] == [1, 2]


@pytest.mark.parametrize(("value", "error"), [("0", "such as 32"), ("many", "such as 32"), ("1", "these jobs need 2")])
def test_a_ceiling_that_cannot_work_is_refused(offline, value, error):
    offline.install("supervisor/sleepers")
    done = offline.run(MAX_ACTORS=value)
    assert done.returncode == 2 and error in done.stderr


@pytest.mark.slow
def test_the_waker_leaves_a_node_that_is_cut_off(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster, Site(tmp_path, cluster.urls) as site:
        site.install("supervisor/sleepers")
        site.start()
        site.healthy()
        names = "[rabbit_reader:info(P, [client_properties]) || P <- rabbit_networking:local_connections()]"
        has_waker = [
            "waker on" in node.eval(f'lists:flatten(io_lib:format("~999p", [{names}]))') for node in cluster.nodes
        ]
        cluster.partition(index := has_waker.index(True))
        site.python("job.send()", AMQP_URL=cluster.nodes[index - 1].url)
        site.wait_for("end")


def test_the_default_ceiling_follows_the_lowest_memory_limit_above_us(tmp_path):
    (tmp_path / "slice/service").mkdir(parents=True)
    (tmp_path / "slice/service/memory.max").write_text("max\n")
    (tmp_path / "slice/memory.max").write_text(f"{2**28}\n")
    (tmp_path / "ours").write_text("0::/slice/service\n")
    assert host_limits.host_memory(tmp_path, tmp_path / "ours") == 2**28


@given(st.integers(1, 5), st.lists(st.sampled_from(["busy", "brief", "crashing", "waits"]), min_size=1, max_size=12))
def test_whatever_the_pools_do_they_stay_within_their_room_and_each_gets_turns(room, kinds):
    rule, alive, woken = AwakePools(warm=range(4)), set(), dict.fromkeys(range(len(kinds)), 0.0)
    rule.start_time = 0.01
    longest_round = len(kinds) * (awake_pools.LONG_TURN if "waits" in kinds else awake_pools.TURN) + 2 * len(kinds)
    for at in range(1, int(3 * longest_round)):
        for pool in filter(rule.is_asleep, woken):
            rule.request_wake(pool, at)
        how = {
            "busy": PoolActivity(1, ready=True, running=True, last_run=at),
            "brief": PoolActivity(1, ready=True),
            "crashing": PoolActivity(1, stuck=True),
            "waits": PoolActivity(1, ready=True, set_aside=True),
        }
        rule.step(at, {pool: how[kinds[pool]] if pool in alive else PoolActivity() for pool in woken}, room)
        assert len(alive | set(rule.awake)) <= room
        alive = set(rule.awake)
        woken |= dict.fromkeys(alive, at)
        assert at - min(woken.values()) <= longest_round + len(kinds)


def test_a_slow_start_keeps_a_pool_awake_in_proportion():
    rule = AwakePools(warm=())
    rule.start_time = 5
    rule.wake("pool", 0)
    for at, is_awake in (5, True), (304, True), (305, False):
        rule.step(at, {"pool": PoolActivity(1, ready=True)}, 8)
        assert bool(rule.awake) == is_awake


def test_a_message_that_has_often_come_back_is_not_kept_from_other_hosts_while_its_job_waits_for_a_turn(site, broker):
    site.install("supervisor/slow_to_wake")
    queue = Topology(site.name).task("job").key
    site.python("app.jobs['blocker'].send(); app.jobs['job'].send()")
    for _ in range(6):
        with broker.channel() as channel:  # whose end gives the message back
            until(lambda channel=channel: channel.basic_get(queue)[0])
    site.start("--max-actors", "1")
    site.wait_for("blocking")
    until(lambda: site.job("job")["state"] == "waking")
    site.start("--only", "job", host="b")
    assert site.wait_for("ran", timeout=30)[0]["host"] == "b"
