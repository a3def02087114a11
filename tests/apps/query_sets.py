"""Sends Django's query sets as arguments, and prints what the handlers get."""

import django
from django.conf import settings
from django.db import connection

from actors import App, BadArguments, Event
from actors.testing import Sandbox

app = App("shop")
happened = Event("happened")


@app.task
def flat(ids: list[int]):
    print(ids)


@app.task
def nested(ids: dict[str, set[int]]):
    print(ids)


@app.task
def pairs(rows: list[tuple[int, str]]):
    print(rows)


app.on(happened, name="listener")(flat)

if __name__ == "__main__":
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    )
    django.setup()
    from django.contrib.auth.models import Group

    with connection.schema_editor() as editor:
        editor.create_model(Group)
    Group.objects.bulk_create([Group(name="a"), Group(name="b")])
    groups = Group.objects.order_by("id")
    with Sandbox(app, eager=True):
        flat.send(groups.values_list("id", flat=True))
        nested.send({"groups": groups.values_list("id", flat=True)})
        pairs.send(groups.values_list("id", "name"))
        app.publish(happened, ids=groups.values_list("id", flat=True))
        try:
            flat.send(groups)
        except BadArguments as error:
            print(str(error).partition(". ")[0])
