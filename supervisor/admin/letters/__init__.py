"""Dead letters, wherever they are kept. `letters.py` has the interface, `Admin.letters`."""
