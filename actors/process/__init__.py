"""The inside of an actor process: its threads, and how they call a handler."""
