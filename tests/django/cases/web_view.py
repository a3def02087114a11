"""The web view in a project's `urls.py`, as its staff see it."""

from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission, User
from django.test import AsyncClient, Client

from actors.django import app
from supervisor import Admin
from tests.lab.waiting import until

OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}


def signed_in(name, *permissions, is_staff=True, kind=Client):
    user = User.objects.create(username=name, is_staff=is_staff)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = kind(enforce_csrf_checks=True)
    client.force_login(user)
    return client


def each_user_may_do_what_was_granted(job):
    def statuses(client):
        looking = client.get("/jobs/", headers={"Accept": "text/html"})
        return looking.status_code, client.post(f"/jobs/jobs/{job}/pause", headers=OWN_PAGE).status_code

    with Admin(app) as admin:
        until(lambda: admin.status().healthy)
    assert Client().get("/jobs/runs", headers={"Accept": "text/html"})["Location"] == "/accounts/login/?next=/jobs/runs"
    assert statuses(signed_in("customer", "control_jobs", is_staff=False)) == (303, 401)
    assert statuses(signed_in("clerk")) == (403, 403)
    assert statuses(signed_in("support", "view_jobs")) == (200, 403)
    operator = signed_in("operator", "control_jobs")
    assert operator.post(f"/jobs/jobs/{job}/pause", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert statuses(operator) == (200, 303)
    page = operator.get("/jobs/").content.decode()
    assert (f"{job} is paused" in page, 'href="/jobs/static/style.css' in page) == (True, True)
    assert operator.get("/jobs/static/style.css")["Content-Type"].startswith("text/css")
    under_asgi = signed_in("reader", "view_jobs", kind=AsyncClient)
    assert "No letter matches" in async_to_sync(under_asgi.get)("/jobs/failures?error=x").content.decode()
