from django.db import connection

from actors import Reject
from actors.django import app
from tests.lab.probe import mark


@app.task
def mail(subject: str, untyped):
    mark("mail", given=[subject, untyped])
    connection.cursor().execute("select 1")
    raise Reject("no address")
