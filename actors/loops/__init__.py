"""Periodic loops: their state machine, their record and their schedules."""
