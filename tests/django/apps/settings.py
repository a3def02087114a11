import os
from pathlib import Path

SECRET_KEY, USE_TZ = "for tests", True
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "accounts"]
if (url := os.environ["DATABASE"]).startswith("postgresql:"):
    import psycopg

    parts = psycopg.conninfo.conninfo_to_dict(url)
    default = {"ENGINE": "django.db.backends.postgresql", "NAME": parts.pop("dbname")}
    default |= {name.upper(): value for name, value in parts.items()}
else:
    default = {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(url)}
DATABASES = {"default": default, "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.sqlite3"}}
