"""Pure rules and formats: no I/O, and time is passed in."""
