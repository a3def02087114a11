"""The web view inside a Django project: `path("jobs/", include("supervisor.web.django"))`.

It is behind the staff login. `perennial.view_jobs` lets a user look, and `perennial.control_jobs` lets one act.
"""

# mypy: disable-error-code="import-untyped"

import functools
import io
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.db import connections, transaction
from django.http import HttpResponse
from django.urls import NoReverseMatch, path, reverse
from django.utils.crypto import salted_hmac
from django.views.decorators.csrf import csrf_exempt

from actors.django import app
from supervisor.web.access import Visitor
from supervisor.web.options import check_installed

if TYPE_CHECKING:
    from flask import Flask

_REQUEST = "perennial.django_request"


class _StaffLogin:
    def __init__(self, current: Any) -> None:
        """`current` is Flask's proxy for the current request."""
        self._current = current
        self.cookie_key: str = salted_hmac(__name__, "cookie", algorithm="sha256").hexdigest()

    @property
    def _request(self) -> Any:
        return self._current.environ[_REQUEST]

    def visitor(self) -> Visitor | None:
        user = self._request.user
        if not (user.is_active and user.is_staff):
            return None
        may_act = user.has_perm("perennial.control_jobs")
        return Visitor(user.get_username(), may_act or user.has_perm("perennial.view_jobs"), may_act)

    def is_host_ours(self) -> bool:
        return True  # `pages` has had Django check it against ALLOWED_HOSTS

    def own_origins(self) -> list[str]:
        return [f"{self._request.scheme}://{self._request.get_host()}", *settings.CSRF_TRUSTED_ORIGINS]

    def sign_in_url(self, then: str) -> str:
        try:
            login_url = reverse("admin:login")
        except NoReverseMatch:
            login_url = settings.LOGIN_URL
        return str(redirect_to_login(then, login_url).url)


@functools.cache
def _site() -> "Flask":
    """Made at the first request, since actors import `urls.py` too, and should not load Flask."""
    check_installed()
    import flask

    from supervisor.admin.admin import Admin
    from supervisor.web.site import make_site

    return make_site(Admin(app), _StaffLogin(flask.request), is_https=settings.SESSION_COOKIE_SECURE)


def pages(request: Any, rest: str = "") -> Any:
    """Passes the request on to the Flask app. It works under WSGI and ASGI."""
    site = _site()
    environ = request.META | {
        _REQUEST: request,
        "HTTP_HOST": request.get_host(),
        # WSGI gives paths as UTF-8 bytes in Latin-1 text.
        "SCRIPT_NAME": request.path.removesuffix(rest).rstrip("/").encode().decode("latin-1"),
        "PATH_INFO": f"/{rest}".encode().decode("latin-1"),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(request.body),
    }
    answer = site.response_class.from_app(site, environ, buffered=True)
    response = HttpResponse(answer.get_data(), status=answer.status_code)
    for name, value in answer.headers:
        if name == "Set-Cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


# The pages check each request's origin themselves. And under ATOMIC_REQUESTS, a transaction on SQLite would hold the
# lock that an action waits for.
_view = csrf_exempt(pages)
for _alias in connections:
    _view = transaction.non_atomic_requests(_alias)(_view)

app_name = "perennial"
urlpatterns = [path("", _view, name="overview"), path("<path:rest>", _view, name="page")]
