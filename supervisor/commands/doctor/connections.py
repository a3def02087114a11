"""Checks the connections and channels that the app needs against what the broker allows."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from actors import App
from actors.broker.connection import Connection
from actors.errors import BrokerUnavailable
from actors.protocol.specs import KEPT_AWAKE, AppSpec
from supervisor.admin.access import Access
from supervisor.admin.broker import connect_to
from supervisor.commands.doctor.findings import Finding, sentence
from supervisor.text import plural

_SPARE_CHANNELS = 4  # the channels that an actor needs in addition to one for each job
_SUPERVISORS_CHANNELS = 16


def check(app: App, spec: AppSpec, connection: Connection, *, try_them: bool) -> Iterator[Finding]:
    jobs_in = Counter(job.pool for job in spec.jobs)
    channels = max(_SUPERVISORS_CHANNELS, max(jobs_in.values(), default=0) + _SPARE_CHANNELS)
    if (allowed := connection.most_channels) < channels:
        text = f"A connection needs up to {channels:,}, and may have {allowed:,}."
        yield Finding("channels", "problem", f"{text} Raise channel_max, or split large groups.")

    pools = {job.pool: job for job in spec.jobs}.values()
    supervisors = 2 if any(not job.least for job in pools) else 1  # a second connection watches sleeping jobs' queues
    usual = supervisors + sum(job.least for job in pools) + min(KEPT_AWAKE, sum(job.warm for job in pools))
    most = supervisors + 2 * sum(job.most for job in pools)
    needs = f"Each host takes {usual:,}, and up to {most:,} at full scale in a reload. Each producer takes one."
    if not try_them:
        how = "see `rabbitmqctl list_vhost_limits` and `list_user_limits`, or add --try-connections"
        yield Finding("connections", "unseen", f"{needs} AMQP shows a limit only when it is reached: {how}.")
    elif hosts := _count_supervisors(app):
        why = f"They were not tried, as that could starve the {plural(hosts, 'supervisor')} now running."
        yield Finding("connections", "unseen", f"{needs} {why}")
    else:
        yield _try(connection, usual, most, needs)


def _try(connection: Connection, usual: int, most: int, needs: str) -> Finding:
    with contextlib.ExitStack() as stack:
        for opened in range(1, most):  # we have one already
            try:
                stack.enter_context(connect_to(connection.address))
            except BrokerUnavailable as error:
                text = f"{needs} Only {opened:,} could be opened. {sentence(error)}"
                return Finding("connections", "problem" if opened < usual else "warning", text)
    return Finding("connections", "ok", f"{needs} The broker allowed {most:,}, which is enough for one host.")


def _count_supervisors(app: App) -> int:
    with Access(app) as access:
        return len(access.fleet.ask())
