"""Notices and reports trouble in the broker: outages, stuck timers, deleted queues and harmful policies."""
