"""Decides whether a message that the broker delivers again has already run, on this host or on another."""
