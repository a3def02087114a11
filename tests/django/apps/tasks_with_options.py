import functools

from django.tasks import task

from actors.django import options


def supplying(function):
    return functools.wraps(function)(lambda *args, **kwargs: function("supplied", *args, **kwargs))


@task
@supplying
def decorated(given, number):
    return [given, number]


@task
@options(once_per="number", name="renamed")
def keyed(number):
    return number


@task
@options(track=False)
def untracked(): ...


@task(backend="dummy")
def foreign(): ...
