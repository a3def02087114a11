"""Imports Django's task API: the built-in one from Django 6, and the `django-tasks` backport before that."""

import importlib.util
from importlib import import_module
from typing import Any

from actors.errors import UsageError

_IS_NATIVE = importlib.util.find_spec("django.tasks") is not None
PACKAGE = "django.tasks" if _IS_NATIVE else "django_tasks"
if not importlib.util.find_spec(PACKAGE):
    raise UsageError("Django's tasks need Django 6, or else the backport: pip install django-tasks")

base: Any = import_module(f"{PACKAGE}.base")
signals: Any = import_module(f"{PACKAGE}.signals")
exceptions: Any = import_module(f"{PACKAGE}.exceptions")
BaseTaskBackend: Any = import_module(f"{PACKAGE}.backends.base").BaseTaskBackend
InvalidTask: Any = exceptions.InvalidTask if _IS_NATIVE else exceptions.InvalidTaskError
normalize_json: Any = import_module("django.utils.json" if _IS_NATIVE else "django_tasks.utils").normalize_json
