"""Lists the runs that are under way, on every host."""

import msgspec

from actors.durations import show
from actors.protocol.fleet_messages import HostReport
from actors.protocol.runs_under_way import MOST_RUNS, RunsQuery, RunUnderWay
from supervisor.admin import filters
from supervisor.admin.access import Access
from supervisor.config import find_job
from supervisor.fleet.health import silent_peers


class Running(msgspec.Struct, frozen=True):
    runs: list[RunUnderWay]  # from the oldest
    total: int  # how many there are, including those that the count has left out
    problems: list[str]  # why the list may lack some, such as a host that has not answered


def gather(access: Access, job: str | None, id: str | None, count: int, *, stack: bool) -> Running:
    filters.count_of(count)
    name = None if job is None else find_job(job, access.spec()).name
    query = RunsQuery(job=name, id=filters.id_prefix(id), stack=stack, count=min(count, MOST_RUNS))
    reports = access.fleet.ask_for_runs(query)
    answers = [report.runs for report in reports if report.runs]
    runs = sorted((run for answer in answers for run in answer.runs), key=lambda run: -run.age)
    return Running(runs[:count], sum(answer.total for answer in answers), _problems(reports))


def _problems(reports: list[HostReport]) -> list[str]:
    if not reports:
        return ["No supervisor is running."]
    return [
        *(
            f"{report.host} runs an earlier release, which cannot list its runs."
            for report in reports
            if not report.runs
        ),
        *(
            f"{peer.host} has been silent for {show(peer.silent_for)}, so its runs are missing."
            for peer in silent_peers(reports)
        ),
    ]
