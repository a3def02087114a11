"""The commands of `python -m supervisor APP COMMAND`."""
