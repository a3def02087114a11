"""Starts, watches and restarts the actors of an app. Run it as `python -m supervisor APP`.

`Admin` gives a program what the operators' commands give. It is imported at its first use, so that this stays cheap.
"""

TYPE_CHECKING = False  # `typing` is slow to import, and `__main__` has not blocked signals yet
if TYPE_CHECKING:
    from supervisor.admin.admin import Admin
else:

    def __getattr__(name: str) -> object:
        if name != "Admin":
            raise AttributeError(f"module 'supervisor' has no attribute {name!r}")
        from supervisor.admin.admin import Admin

        return Admin


__all__ = ["Admin"]
