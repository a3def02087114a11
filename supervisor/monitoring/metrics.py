"""This host's figures, as Prometheus's metrics."""

import itertools
from collections.abc import Callable, Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from actors.protocol.actor_messages import BUCKETS
from actors.retry import STEP_KINDS
from supervisor.monitoring import logs
from supervisor.monitoring.snapshot import Snapshot

_LABELS = ["app", "name"]  # the job's label is `name`, since Prometheus reserves `job`
_OUTCOMES = [kind for kind in STEP_KINDS if kind != "postponed"]  # a postponed run has not happened yet
# Maps a field of `JobStatus`, which also names the metric, to its help text.
_COUNTERS = {
    "reseeds": "Timers that this supervisor has replaced",
    "restarts": "Deaths of the job's actors",
    "retired_for_memory": "Actors that were replaced for passing the job's memory=",
    "dropped_slots": "Missed slots that did not run",
}
# Maps a metric's name to the field of `JobStatus` that it shows, and its help text.
_GAUGES = {
    "actors": ("actors", "Live, subscribed actors"),
    "asleep": ("on_demand", "Whether the job is healthy with no actor: asleep, or being woken"),
    "backlog": ("backlog", "Messages that wait in the job's queue"),
    "set_aside": ("set_aside", "Messages that its actors hold while those wait for a key, another run or the broker"),
    "last_success_timestamp_seconds": ("last_success", "When the job last succeeded"),
    "success_due_timestamp_seconds": ("success_due", "When a loop will have gone a whole slot without a success"),
    "running": ("running", "Runs under way"),
    "run_age_seconds": ("run_age", "How long the oldest run under way has lasted"),
    "failed_slots": ("streak", "Slots of a loop that have failed in a row"),
    "next_run_seconds": ("next_run", "Until a loop's next run; negative when it is overdue"),
    "spare_line_behind_seconds": ("behind", "How long the spare line's oldest row has waited beyond its lag"),
    "memory_bytes": ("memory", "Resident memory of the job's actors"),
}

# The same, for the fields of `JobStatus.waiting`, which are counted in the store.
_IN_THE_STORE = {
    "limited": ("limited", "Runs that wait for the job's limit or debounce"),
    "later": ("later", "Runs that wait for their time, or for other runs"),
    "schedules": ("schedules", "Schedules that wait for their next slot"),
    "failing_schedules": ("failing", "Schedules whose last slot failed"),
    "schedules_starved_seconds": ("starved", "How long a limit has held back a schedule that has missed a slot"),
    "schedules_late_seconds": ("late", "Since the oldest slot that has not started fell due"),
}


class Metrics(Collector):
    def __init__(self, latest: Callable[[], Snapshot | None]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        if not (snapshot := self._latest()):
            return
        app = snapshot.app
        store = snapshot.store_counts
        runs = CounterMetricFamily("perennial_runs", "Runs by outcome", labels=[*_LABELS, "outcome"])
        for job, outcome in itertools.product(snapshot.jobs, _OUTCOMES):
            runs.add_metric([app, job.name, outcome], snapshot.counters[job.name].counts.get(outcome, 0))
        yield runs
        for field, text in _COUNTERS.items():
            counter = CounterMetricFamily(f"perennial_{field}", text, labels=_LABELS)
            for job in snapshot.jobs:
                counter.add_metric([app, job.name], getattr(job, field))
            yield counter
        for name, (field, text) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"perennial_{name}", text, labels=_LABELS)
            for job in snapshot.jobs:
                needs_none = name == "actors" and job.on_demand  # left out, or an alert on zero actors would fire
                if (value := getattr(job, field)) is not None and not needs_none:
                    gauge.add_metric([app, job.name], value)
            yield gauge
        yield from self._kinds_and_states(snapshot)
        yield from self._what_waits(snapshot)
        dropped = CounterMetricFamily("perennial_dropped_log_lines", "Lines that nobody read in time", labels=["app"])
        dropped.add_metric([app], logs.OUTPUT.dropped)
        yield dropped
        yield self._histogram(snapshot, "durations", "perennial_run_duration_seconds", "How long runs took")
        yield self._histogram(snapshot, "lateness", "perennial_lateness_seconds", "How late a loop's runs started")
        for name, text, value in (
            ("broker_up", "Whether the broker is reachable and not blocked", not snapshot.broker_problem),
            ("stalled_timer_queues", "Timer queues that give nothing back", len(snapshot.stalled)),
            ("dead_letters", "Dead letters that wait for someone", snapshot.dead_letters),
            ("outbox", "Messages that wait in the store's outbox", store.outbox if store else None),
            (
                "outbox_age_seconds",
                "Of the oldest that should have left",
                store.outbox_age if store else None,
            ),
        ):
            gauge = GaugeMetricFamily(f"perennial_{name}", text, labels=["app"])
            if value is not None:
                gauge.add_metric([app], value)
            yield gauge

    @staticmethod
    def _kinds_and_states(snapshot: Snapshot) -> Iterator[Metric]:
        text = "1 for each of the app's jobs, even if this host does not run it"
        kinds = GaugeMetricFamily("perennial_job_info", text, labels=[*_LABELS, "kind"])
        for spec in snapshot.declared:
            kinds.add_metric([snapshot.app, spec.name, spec.kind], 1)
        yield kinds
        states = GaugeMetricFamily("perennial_state", "1 for the job's state on this host", labels=[*_LABELS, "state"])
        for job in snapshot.jobs:
            states.add_metric([snapshot.app, job.name, job.state], 1)
        yield states

    @staticmethod
    def _what_waits(snapshot: Snapshot) -> Iterator[Metric]:
        for name, (field, text) in _IN_THE_STORE.items():
            gauge = GaugeMetricFamily(f"perennial_{name}", text, labels=[*_LABELS, "limit"])
            for job in snapshot.jobs:
                if job.waiting:
                    gauge.add_metric([snapshot.app, job.name, job.limit], getattr(job.waiting, field))
            yield gauge

    @staticmethod
    def _histogram(snapshot: Snapshot, field: str, name: str, text: str) -> Metric:
        family = HistogramMetricFamily(name, text, labels=_LABELS)
        for job in snapshot.jobs:
            if field == "durations" or job.kind == "loop":
                histogram = getattr(snapshot.counters[job.name], field)
                buckets = zip([*map(str, BUCKETS), "+Inf"], itertools.accumulate(histogram.counts), strict=True)
                family.add_metric([snapshot.app, job.name], list(buckets), histogram.total)
        return family
