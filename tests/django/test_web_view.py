"""The web view behind Django's staff login."""

from tests.django.project import Project

SETTINGS = """
    INSTALLED_APPS += ["django.contrib.sessions"]
    MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ]
    ROOT_URLCONF = "urls"
    ALLOWED_HOSTS = ["testserver"]
    default["ATOMIC_REQUESTS"] = True
"""
URLS = """
    from django.urls import include, path

    urlpatterns = [path("jobs/", include("supervisor.web.django"))]
"""


def test_one_permission_lets_staff_look_and_another_act(site):
    project = Project(site, "db.sqlite3").follow_the_manual()
    project.add("settings.py", SETTINGS)
    project.add("urls.py", URLS)
    project.ok("migrate")
    project.start().says("starting")
    project.call("web_view", "each_user_may_do_what_was_granted('welcome')")
    assert "No changes detected" in project.ok("makemigrations", "--check")
