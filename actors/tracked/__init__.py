"""The engine for work that is kept as rows in the store: tracked runs, limits, joins and schedules."""
