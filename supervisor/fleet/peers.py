"""What one supervisor knows of the others."""

from actors.protocol.fleet_messages import HostReport, Peer

REPORT_EVERY = 5.0
SILENT = 3 * REPORT_EVERY
_FORGOTTEN = 3600.0


class Peers:
    def __init__(self) -> None:
        self._heard: dict[str, tuple[HostReport, float]] = {}

    def hear(self, report: HostReport, now: float) -> None:
        self._heard.pop(report.id, None)
        if not report.leaving:
            self._heard[report.id] = report, now

    def known(self, now: float, own_instance: str) -> list[Peer]:
        """The other supervisors. A silent one is dropped after an hour, or once another has started in its place."""
        taken = {own_instance} | {report.instance for report, at in self._heard.values() if now - at <= SILENT}
        self._heard = {
            id: (report, at)
            for id, (report, at) in self._heard.items()
            if now - at <= SILENT or (now - at < _FORGOTTEN and report.instance not in taken)
        }
        return [Peer(report.id, report.host, now - at) for report, at in self._heard.values()]

    def with_another_store(self, own: tuple[float, str], now: float) -> str | None:
        """Names a host that was already using a different store when this host began to use its own."""
        for report, at in self._heard.values():
            if now - at <= SILENT and report.store and report.store[1] != own[1] and report.store < own:
                return report.host
        return None

    def with_another_letter_store(self, own: str) -> str:
        """Names a host whose store has another id, even one that has gone silent."""
        stores = ((report.host, report.letter_store) for report, _ in self._heard.values())
        return next((host for host, store in stores if store and own and store.id not in ("", own)), "")

    def __len__(self) -> int:
        return len(self._heard)
