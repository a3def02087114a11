"""The end of a project's settings, which makes the set-up that the variable SET_UP names."""

import os
import sys


class ToOther:
    def db_for_write(self, model, **hints):
        return "other"


def apply(settings):
    default, perennial = settings["DATABASES"]["default"], settings["PERENNIAL"]
    options = default.setdefault("OPTIONS", {})
    for name in os.environ["SET_UP"].split(", "):
        match name:
            case "psycopg2":
                sys.modules["psycopg"] = None
            case "another kind":
                default["ENGINE"] = "django.db.backends.dummy"
            case "in memory":
                default |= {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
            case "named broker":
                perennial["BROKER"] = "amqp://127.0.0.1:1"
            case "bad broker":
                perennial["BROKER"] = "redis://127.0.0.1:1"
            case "mirror":
                default["TEST"] = {"MIRROR": "other"}
            case "router":
                settings["DATABASE_ROUTERS"] = [ToOther()]
            case "pool class":
                options["pool"] = {"connection_class": object}
            case "serializable":
                options["isolation_level"] = 4
            case "no autocommit":
                settings["DATABASES"]["other"]["AUTOCOMMIT"] = False
            case "store url":
                os.environ["STORE_URL"] = "elsewhere.sqlite3"
            case "misspelt":
                perennial |= {"BROKR": "", "MODULS": []}
            case "own flush":
                settings["INSTALLED_APPS"].insert(0, "flusher")
            case "bad job":
                perennial["MODULES"] = ["bad_job"]
