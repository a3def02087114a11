"""Measures tracked tasks, the outbox, schedules and limits on one PostgreSQL, beside peers that keep jobs there."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from benchmarks import report, step_peers, stored_peers
from benchmarks.stack import pss_mib
from benchmarks.stored_stack import NOW, Servers, Stack
from tests.lab.waiting import until

RATE, US, MANY = "no-op jobs a second, one process", "Perennial", 100_000
NEARBY, DISTANT = 0.001, 0.005  # round trips to the database, in seconds
_IS_UNDER_WAY = """select exists (select from perennial_runs where state = 'waiting')
    or exists (select from perennial_runs where owner is not null)"""


def _percentile(values, percent):
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


def _drain_rate(stack):
    """Of the first 100,000 runs, from the first claim to the last stored ending, by the store's clock."""
    stack.db.execute("checkpoint")
    last = stack.value(f"select id from perennial_runs where ended is null order by seq offset {MANY - 1} limit 1")
    stack.start()
    has_ended = f"select ended from perennial_runs where id = '{last}'"
    ended = until(lambda: stack.value(has_ended) or time.sleep(0.25), 300)
    stack.site.hosts[0].stop()
    return stack.value(f"select count(started) / ({ended} - min(started)) from perennial_runs where ended <= {ended}")


def drain(servers):
    with Stack(servers, "noop") as stack:
        stack.python("noop.send(0)")
        stack.copy_row(MANY)
        yield RATE, US, _drain_rate(stack)


def peers(servers):
    for peer in "pgqueuer", "DBOS", "procrastinate":  # the breadth benchmark installs and runs the others
        command = [servers.peers_python, "-P", stored_peers.__file__, peer, url := servers.database()]
        yield RATE, peer, float(subprocess.check_output(command, timeout=300))
        servers.drop(url)


def _rate_of_sends(stack, sends):
    """Of the handler's calls, from the first claim to the last stored ending."""
    stack.python(f"{stack.job}.send_many({sends})")
    stack.db.execute("checkpoint")
    stack.start()
    until(lambda: time.sleep(0.5) or not stack.value(_IS_UNDER_WAY), 300)
    return stack.value("select count(started) / (max(ended) - min(started)) from perennial_runs")


def _rate_of_keys(stack, count):
    """For a task that is not tracked, whose runs have no rows: from the first key that is complete to the last."""
    stack.python("noop.send(0)")  # which makes the tables
    stack.python(f"{stack.job}.send_many({{'key': key}} for key in range({count}))")
    stack.start()
    until(
        lambda: time.sleep(0.5) or stack.value("select count(*) from perennial_keys where state = 'done'") == count, 300
    )
    return stack.value("select count(*) / (max(changed) - min(changed)) from perennial_keys")


def features(servers):
    """Each as a share of the no-op's rate, with the database a millisecond away."""
    with Stack(servers, "noop", NEARBY) as stack:
        stack.python("noop.send(0)")
        stack.copy_row(MANY)
        noop = _drain_rate(stack)
    yield "runs a second, 1 ms from the database", "a tracked no-op", noop
    three_of_each_key = "{'key': number % 10_000} for number in range(30_000)"
    for case, job, measure, work in (
        ("it returns a value", "returning", _rate_of_sends, "{'number': number} for number in range(50_000)"),
        ("a limit over 10,000 keys", "limited", _rate_of_sends, three_of_each_key),
        ("an order over 10,000 keys", "ordered", _rate_of_sends, three_of_each_key),
        ("a debounce over 10,000 keys", "debounced", _rate_of_sends, "{'key': key} for key in range(10_000)"),
        ("a debounce that supersedes two sends of three", "debounced", _rate_of_sends, three_of_each_key),
        ("once_per", "once", _rate_of_keys, 20_000),
        ("once_per, tracked", "tracked_once", _rate_of_sends, "{'key': key} for key in range(20_000)"),
    ):
        with Stack(servers, job, NEARBY) as stack:
            rate = measure(stack, work)
        yield "runs a second, 1 ms from the database", case, rate
        yield "no-ops in the time of one run, 1 ms from the database", case, noop / rate


def millions(servers):
    with Stack(servers, "noop") as stack:
        stack.python("noop.send(0)")
        stack.copy_row(10 * MANY, state="'succeeded'", ended=NOW, keep=f"{NOW} + 86400")
        stack.copy_row(10 * MANY)
        yield RATE, f"{US}, with a million waiting and a million ended", _drain_rate(stack)


def soak(servers, minutes=5):
    """Ended rows are kept for a second here, so that minutes show what would take days."""
    size = "select sum(pg_total_relation_size(relid)) / 2.0 ^ 20 from pg_stat_user_tables"
    with Stack(servers, "fleeting") as stack, ThreadPoolExecutor() as pool:
        stack.start()
        sending = pool.submit(
            lambda: [
                stack.python(_steadily(600, 0.1, "fleeting.send_many([{'number': turn}] * 100)"))
                for _ in range(minutes)
            ]
        )
        for minute in range(1, minutes + 1):
            sizes = [time.sleep(5) or float(stack.value(size)) for _ in range(12)]
            yield "most MiB in the tables, at 1,000 runs a second", f"minute {minute}", max(sizes)
        sending.result()


def _steadily(turns, every, statement):
    return f"""
        began = time.monotonic()
        for turn in range({turns}):
            time.sleep(max(0, began + turn * {every} - time.monotonic()))
            {statement}
    """


def _store_schedules(stack, count, spread):
    """Each is as after a run, with its next slot a few seconds from now, or within `spread` seconds after that."""
    stack.python("scheduled.schedule('first', every='1m', arguments={'number': 0})")
    due = f"round(({NOW} + {4 + count / 25_000} + n * {spread / count})::numeric, 3)"
    record = f"json_build_object('slot', {due} - 60, 'attempt', 1)::text"
    stack.copy_row(count, id="'schedule:' || n", due=due, record=record)
    stack.python("scheduled.unschedule('first')")
    stack.start()


def schedules(servers):
    for count, seconds in (MANY, 60), (1000, 15):
        with Stack(servers, "scheduled") as stack:
            _store_schedules(stack, count, 60)
            stack.notes(1)
            change = f"scheduled.schedule(str(turn * 7919 % {count} + 1), every='1m', arguments={{'number': turn}})"
            stack.python(_steadily(100 * seconds, 0.01, change))
            late, case = stack.notes(count * seconds // 60), f"{count:,} schedules"
            yield "ms late, p99, with 100 changes a second", case, 1000 * _percentile(late, 99)
            yield "MiB of PSS", case, pss_mib(stack.processes())


def together(servers):
    with Stack(servers, "scheduled") as stack:
        _store_schedules(stack, MANY, 0)
        yield "seconds until 100,000 schedules that are due together have started", US, max(stack.notes(MANY)[:MANY])


def rate(servers):
    for case, hosts, round_trip in ("three hosts", "abc", 0), ("one host, 5 ms from the database", "a", DISTANT):
        with Stack(servers, "paced", round_trip) as stack:
            stack.python("paced.send_many([{}] * 2000)")
            stack.start(hosts)
            starts = sorted(stack.notes(1300))[300:1300]  # once all are up
            yield "starts a second under a rate of 100", case, (len(starts) - 1) / (starts[-1] - starts[0])


def crowded_key(servers):
    with Stack(servers, "keyed") as stack:
        stack.python("keyed.send(0)")
        stack.start()
        stack.notes(1)
        time.sleep(1)
        yield "idle CPU in percent of a core", "with nothing waiting", stack.idle_cpu(5)
        stack.copy_row(MANY, state="'waiting'")
        stack.python("keyed.send(0)")
        time.sleep(1)
        yield "idle CPU in percent of a core", "with 100,000 waiting for one key", stack.idle_cpu(5)
        sent = map(float, stack.python(_steadily(10, 0.2, "print(time.time()); keyed.send(turn + 1)")).split())
        waits = [1000 * (start - send) for send, start in zip(sent, stack.notes(11)[1:], strict=True)]
        yield "ms from another key's send to its start, the longest of 10", US, max(waits)


def steps(servers):
    for job, runs, count in ("stepping", 1, 1000), ("stepping_together", 200, 10):
        measure = f"steps a second, in {runs} run(s) of {count:,}"
        with Stack(servers, job) as stack:
            stack.start()
            stack.python(f"{job}.wait({job}.send(0)); {job}.send_many([dict(steps={count})] * {runs})")
            times = stack.notes(runs * count)
            yield measure, US, (len(times) - 1) / (times[-1] - times[0])
        for peer in step_peers.PEERS:
            if peer != "Absurd" or "ABSURD_SQL" in os.environ:
                words = [step_peers.__file__, peer, url := servers.database(), str(runs), str(count)]
                yield measure, peer, float(subprocess.check_output([servers.peers_python, "-P", *words], timeout=300))
                servers.drop(url)


def long_work(servers):
    with Stack(servers, "backfill") as stack:
        stack.python("backfill.send()")
        stack.start()
        stack.notes(100)
        began = time.time()
        stack.site.hosts[0].reload()
        notes = stack.notes(len(stack.notes()) // 3 + 100)
        items = list(zip(notes[::3], notes[1::3], notes[2::3], strict=False))
        before, after = next(pair for pair in itertools.pairwise(items) if pair[0][1] != pair[1][1])
        yield "s from a reload's signal to a backfill's first item in the new code", US, after[2] - began
        yield "s for which that backfill stood still", US, after[2] - before[2]
        yield "items that it repeated", US, len(items) - len({item for item, _, _ in items})
    with Stack(servers, "signalled") as stack:
        stack.start()
        stack.python("signalled.send()")
        until(lambda: stack.value("select count(*) from perennial_runs where due > 1e10"))
        yield "idle CPU in percent of a core, by runs that wait for a signal", "1", stack.idle_cpu(10)
        stack.copy_row(MANY - 1)
        stack.db.execute("vacuum analyze")
        yield "idle CPU in percent of a core, by runs that wait for a signal", f"{MANY:,}", stack.idle_cpu(10)


SECTIONS = {
    each.__name__: each
    for each in (
        drain,
        features,
        peers,
        millions,
        soak,
        schedules,
        together,
        rate,
        crowded_key,
        steps,
        long_work,
    )
}


def main(module, description, sections):
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of: {', '.join(sections)}")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="one that has the peers installed")
    arguments, results = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()!r}")
    with Servers(arguments.peers) as servers:
        for round in range(1, arguments.rounds + 1):
            for name in arguments.sections or sections:
                for measure, case, value in sections[name](servers):
                    print(f"round {round}: {measure}: {case}: {value:.5g}", file=sys.stderr, flush=True)
                    results[measure][case].append(value)
    print(report.table(results))


if __name__ == "__main__":
    main("stored", __doc__, SECTIONS)
