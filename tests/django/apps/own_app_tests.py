from accounts.jobs import app, register
from django.contrib.auth.models import User
from django.test import TestCase

from actors.testing import Sandbox


class Registering(TestCase):
    def test_a_new_user_is_welcomed(self):
        with Sandbox(app) as sandbox:
            with self.captureOnCommitCallbacks(execute=True):
                register("first")
            sandbox.drain()
        assert User.objects.count() == 1
