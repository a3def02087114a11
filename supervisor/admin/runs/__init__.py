"""Tracked runs. `runs.py` has the interface, `Admin.runs`."""
