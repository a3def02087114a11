"""Work in the store, before and after `flush`."""

from django.contrib.auth.models import User
from django.db import transaction

from actors import App
from actors.django import app
from tests.lab.probe import mark

neighbour = App("neighbour", store=app.settings.store())


@app.task(track=True, once_per="user_id")
def greet(user_id: int, name: str) -> None:
    mark("greet", user_id=user_id, name=name)


@app.task(track=True)
def digest() -> None: ...


@neighbour.task(track=True)
def neighbours() -> None: ...


def register(name):
    with transaction.atomic():
        user = User.objects.create(username=name)
        id = greet.send(user.pk, name)
        digest.schedule(name, cron="0 0 1 1 *")
    neighbours.schedule(name, cron="0 0 1 1 *")
    greet.wait(id, timeout="60s")
    print([each.name for each in digest.schedules()], [each.name for each in neighbours.schedules()])
