"""`pause`, `resume`, `trigger` and `reset`: each sends an order to every host, and waits to report its effect."""

import time
from collections.abc import Sequence

import msgspec

from actors.errors import BrokerUnavailable, PerennialError
from actors.protocol.actor_messages import State
from actors.protocol.fleet_messages import HostReport
from actors.protocol.loop_record import Record
from actors.protocol.orders import Order, Orders
from actors.protocol.specs import JobSpec
from actors.scheduling.plan import is_stopped
from supervisor.admin.access import Access
from supervisor.admin.filters import job_of_kind
from supervisor.config import find_job
from supervisor.text import plural

_PATIENCE = 8.0
_NOTHING = "so nothing was changed and nothing will take effect later"


class OrderResult(msgspec.Struct, frozen=True):
    job: str
    order: Order
    done: bool  # whether the order has taken effect yet. Either way, the supervisors have received it
    text: str


def give(access: Access, name: str, what: Order) -> OrderResult:
    """Sends the order, and waits a few seconds for it to take effect."""
    app = access.spec()
    job = find_job(name, app) if what in ("pause", "resume") else job_of_kind(name, app, "loop")
    fleet = access.fleet
    try:
        reports = fleet.ask()
    except BrokerUnavailable as error:
        raise PerennialError(f"{error}. No supervisor was reached, {_NOTHING}.") from None
    if not reports:
        raise PerennialError(f"No supervisor of {app.name} answered, {_NOTHING}. Start one, and try again.")
    orders = Orders()
    for report in reports:
        orders = orders.merge(report.orders.get(job.name, Orders()))
    orders = orders.then(what, time.time())
    deadline = time.monotonic() + _PATIENCE
    while True:
        reports = fleet.ask({job.name: orders})
        if not reports:
            raise PerennialError(f"The supervisors stopped answering. Check with `status` whether the {what} arrived.")
        done, text = _progress(job, what, orders, reports)
        if done or time.monotonic() > deadline:
            silent = {peer.id for report in reports for peer in report.peers} - {report.id for report in reports}
            if silent:
                text += f" {plural(len(silent), 'silent host')} will hear of it on returning."
            return OrderResult(job.name, what, done, text)
        time.sleep(0.05)


def _progress(job: JobSpec, what: Order, orders: Orders, reports: Sequence[HostReport]) -> tuple[bool, str]:
    """Whether the reports show that the order has taken effect, and what to say."""
    states = [status.state for report in reports for status in report.jobs if status.name == job.name]
    record = max((report.records.get(job.name, Record()) for report in reports), key=lambda record: record.rank)
    hosts = plural(len(reports), "host")
    running = State.RUNNING in states or State.PAUSING in states
    later = f"The {what} of {job.name} is recorded on {hosts}, and takes effect"
    if what == "pause":
        if State.PAUSING in states or (running and job.kind == "loop"):
            return True, f"{job.name} is paused on {hosts}. A run that is under way will finish."
        done = not {State.IDLE, State.WAITING, State.RETRYING, State.RUNNING} & set(states)
        return done, f"{job.name} is paused on {hosts}." if done else f"{later} when its actors respond."
    if what == "resume":
        done = not ({State.PAUSED, State.PAUSING, State.STOPPED} & set(states) or is_stopped(record, orders))
        return done, f"{job.name} is resumed on {hosts}." if done else f"{later} when its actors respond."
    if what == "trigger" and record.triggered >= orders.trigger:
        result = "succeeded" if record.outcome == "succeeded" else "has started"
        if record.error:
            result = f"failed: {record.error}"
        return True, f"{job.name} was triggered, and {result}."
    if what == "reset" and record.epoch >= orders.reset:
        return True, f"{job.name} has forgotten its record, and starts as a new loop."
    return False, f"{later} when {'the run that is under way ends' if running else 'an actor is active for it'}."
