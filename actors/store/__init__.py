"""The database that hosts share: its tables, and the keys of `once_per=`."""
