"""Tasks and subscribers: their state machine, and one attempt at a message."""
