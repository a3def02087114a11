import functools
import os

from actors import App
from tests.process.apps.decorators import Timed, bare

ABOVE = "bare"

app = App(os.environ["APP_NAME"])


if ABOVE == "transaction.atomic":
    from django.db import transaction

    @transaction.atomic
    @app.loop(every=5)
    def job(): ...
elif ABOVE == "functools.cache":

    @functools.cache
    @app.task
    def job(): ...
elif ABOVE == "bare":

    @bare
    @app.task
    def job(): ...
elif ABOVE == "Timed":

    @Timed
    @app.task
    def job(): ...
