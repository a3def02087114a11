"""What one supervisor knows of the others."""

from actors.protocol.fleet_messages import HostReport, Peer

REPORT_EVERY = 5.0
SILENT = 3 * REPORT_EVERY  # a supervisor that has not reported for this long is taken to be down
_FORGOTTEN = 3600.0


class Peers:
    def __init__(self) -> None:
        self._heard: dict[str, tuple[HostReport, float]] = {}  # by id: its last report, and when that came

    def hear(self, report: HostReport, now: float) -> None:
        self._heard.pop(report.id, None)
        if not report.leaving:
            self._heard[report.id] = report, now

    def forget_gone(self, now: float, own_instance: str) -> None:
        """Forgets each supervisor that has been silent for an hour, or is silent and has been replaced by a restart."""
        running = {own_instance} | {report.instance for report, at in self._heard.values() if now - at <= SILENT}
        self._heard = {
            id: (report, at)
            for id, (report, at) in self._heard.items()
            if now - at <= SILENT or (now - at < _FORGOTTEN and report.instance not in running)
        }

    def known(self, now: float) -> list[Peer]:
        return [Peer(report.id, report.host, now - at) for report, at in self._heard.values()]

    def with_another_store(self, own: tuple[float, str], now: float) -> str | None:
        """Names a host that was already using a different store when this host began to use its own."""
        for report, at in self._heard.values():
            # `report.store` comes from a host's actors, and is stale if they have slept since the store was replaced.
            # `letter_store` comes from its supervisor, so check that too.
            has_ours = report.letter_store is not None and report.letter_store.id == own[1]
            if now - at > SILENT or has_ours:
                continue
            if report.store and report.store[1] != own[1] and report.store < own:
                return report.host
        return None

    def with_another_letter_store(self, own: str) -> str:
        """Names a host whose store has another id, even one that has gone silent."""
        stores = ((report.host, report.letter_store) for report, _ in self._heard.values())
        return next((host for host, store in stores if store and own and store.id not in ("", own)), "")

    def __len__(self) -> int:
        return len(self._heard)
