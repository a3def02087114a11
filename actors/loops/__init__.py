"""Periodic loops in an actor: their state machine, and the consumer that does its I/O."""
