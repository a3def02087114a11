"""This host's live actors, by id, job and pool, and the updates that wait to be sent to them."""

from collections import defaultdict
from collections.abc import Iterator

from actors.protocol.actor_messages import ActorUpdate
from supervisor.processes.actor_list import ActorList
from supervisor.processes.actor_process import ActorProcess


class ActorIndex:
    def __init__(self, on_disk: ActorList) -> None:
        self._on_disk = on_disk
        self._by_id: dict[str, ActorProcess] = {}
        self._by_topic = defaultdict[object, list[ActorProcess]](list)  # by a job's name, and by pool
        self._updates = defaultdict[ActorProcess, ActorUpdate](ActorUpdate)

    def add(self, actor: ActorProcess, pool: object) -> None:
        self._by_id[actor.id] = actor
        for topic in (pool, *actor.job_names):
            self._by_topic[topic].append(actor)
        self._on_disk.write(self._by_id)

    def remove(self, actor: ActorProcess, pool: object) -> None:
        del self._by_id[actor.id]
        self._updates.pop(actor, None)
        for topic in (pool, *actor.job_names):
            self._by_topic[topic].remove(actor)
            if not self._by_topic[topic]:
                del self._by_topic[topic]
        self._on_disk.write(self._by_id)

    def get(self, id: str) -> ActorProcess | None:
        return self._by_id.get(id)

    def of(self, job_or_pool: object) -> list[ActorProcess]:
        return list(self._by_topic.get(job_or_pool, ()))

    def __iter__(self) -> Iterator[ActorProcess]:
        return iter(self._by_id.values())

    def __len__(self) -> int:
        return len(self._by_id)

    def update_for(self, actor: ActorProcess) -> ActorUpdate:
        """The actor's next update, for the caller to fill in. It is sent at the end of the main loop's turn."""
        return self._updates[actor]

    def send_updates(self) -> None:
        while self._updates:
            actor, update = self._updates.popitem()
            actor.send_update(update)
