"""What an operator can ask of an app and do to it, as data. `admin.py` has the interface, `Admin`."""
