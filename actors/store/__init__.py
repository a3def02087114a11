"""The database that an app's hosts share: connections to it, its formats and tables, and leases, keys and letters."""
