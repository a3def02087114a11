"""Starts, watches and restarts the actors of an app. Run it as `python -m supervisor APP`."""
