"""The states that a job can be in. docs/operating.md says what each means."""

from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    IDLE = "idle"
    ASLEEP = "asleep"
    WAKING = "waking"
    RUNNING = "running"
    RETRYING = "retrying"
    STANDBY = "standby"
    SETTLING = "settling"
    LEASED = "leased"
    PAUSED = "paused"
    PAUSING = "pausing"
    STOPPED = "stopped"
    HELD = "held"
    FAILING = "failing"
    STARTING = "starting"
    CONNECTING = "connecting"
    RESTARTING = "restarting"
    CRASHING = "crashing"
    NO_ACTOR = "no actor"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "State":
        """A host with a later release may report a state that this one does not have."""
        return cls.UNKNOWN
