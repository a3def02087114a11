"""Celery apps that the tests adopt."""
