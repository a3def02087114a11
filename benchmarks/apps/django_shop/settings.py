import os
from urllib.parse import urlsplit

_url = urlsplit(os.environ["STORE_URL"])
SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django_tasks", "actors.django", "benchmarks.apps.django_shop"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _url.path[1:],
        "USER": _url.username,
        "PASSWORD": _url.password,
        "HOST": _url.hostname,
        "PORT": _url.port,
    }
}
PERENNIAL = {"NAME": os.environ["APP_NAME"]}
TASKS = {"default": {"BACKEND": "actors.django.TaskBackend"}}
