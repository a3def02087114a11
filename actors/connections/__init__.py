"""Adapters for users' own database connections. Nothing here imports a library that the user has not imported."""
