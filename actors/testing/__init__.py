"""Runs an app's jobs in a test, with no broker and no process, under the real retry and key rules."""

from actors.testing.sandbox import Sandbox
from actors.testing.world import Ran, Sent

__all__ = ["Ran", "Sandbox", "Sent"]
