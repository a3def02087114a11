"""The front page: what is wrong, and then all jobs and hosts."""

from flask import Blueprint, Response

from supervisor.web import responses
from supervisor.web.context import context
from supervisor.web.pages import forms

routes = Blueprint("overview", __name__)
_SPARK_BARS = 20


@routes.get("/")
def page() -> Response:
    shared = context()
    admin = shared.admin
    period = forms.period()
    return responses.page(
        "overview.html",
        status=shared.broker.ask(admin.status),
        running=shared.broker.ask(admin.running),
        activity=shared.store.ask(admin.activity, period=period, buckets=forms.PERIODS[period]),
        by_job=shared.store.ask(admin.activity_by_job, period=period, buckets=_SPARK_BARS),
        period=period,
        search=forms.field("q") or "",
    )
