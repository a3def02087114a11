"""A project's own tests, for `manage.py test` and for pytest-django."""

from django.core import mail
from django.test import SimpleTestCase, TestCase, TransactionTestCase

from tests.django.cases.schedule_at_import import report

report.schedule("from a module that only the tests import", every="1h")


class StartsEmpty:
    def make_one(self):
        assert report.schedules() == []
        report.schedule("mine", every="1h")
        mail.outbox = []  # as Django's manual advises, in the middle of a test
        assert [each.name for each in report.schedules()] == ["mine"]

    def test_one(self):
        self.make_one()

    async def test_another(self):
        self.make_one()


class RolledBack(StartsEmpty, TestCase): ...


class Flushed(StartsEmpty, TransactionTestCase): ...


class WithNoDatabase(StartsEmpty, SimpleTestCase): ...
