"""The main loop, which compares what runs with what should."""
