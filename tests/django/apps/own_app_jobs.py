from background import app
from django.contrib.auth.models import User
from django.db import transaction

from actors import Event, Row

user_registered = Event("user.registered")


def register(name: str) -> None:
    with transaction.atomic():
        user = User.objects.create(username=name)
        transaction.on_commit(lambda: app.publish(user_registered, user_id=user.pk), robust=True)


@app.on(user_registered, once_per="user_id")
def welcome(user_id: int) -> None:
    print(f"Welcome, {User.objects.get(pk=user_id).username}")


@app.spare_line(welcome, start=0)
def registered_users(after: int, limit: int) -> list[Row]:
    users = User.objects.filter(pk__gt=after).order_by("pk")[:limit]
    return [Row(user.pk, user.date_joined, {"user_id": user.pk}) for user in users]
