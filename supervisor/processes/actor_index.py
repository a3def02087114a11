"""This host's live actors, by id, job and pool, and the updates that wait to be sent to them."""

import math
from collections import defaultdict
from collections.abc import Iterator

from actors.protocol.actor_messages import ActorUpdate
from supervisor.processes.actor_process import ActorProcess

# Seconds for which an update that is not urgent may wait. An actor that takes over a loop waits 3 s before it acts, and
# must have the loop's latest state by then, so keep this far shorter.
_BATCHING = 0.25


class ActorIndex:
    def __init__(self) -> None:
        self._by_id: dict[str, ActorProcess] = {}
        self._by_topic = defaultdict[object, list[ActorProcess]](list)  # each key is a job's name or a pool
        self._updates = defaultdict[ActorProcess, ActorUpdate](ActorUpdate)
        self._urgent: dict[ActorProcess, None] = {}
        self.next_batch = math.inf  # the uptime by which `send_updates` must be called again

    def add(self, actor: ActorProcess, pool: object) -> None:
        self._by_id[actor.id] = actor
        for topic in (pool, *actor.job_names):
            self._by_topic[topic].append(actor)

    def remove(self, actor: ActorProcess, pool: object) -> None:
        del self._by_id[actor.id]
        self._updates.pop(actor, None)
        self._urgent.pop(actor, None)
        for topic in (pool, *actor.job_names):
            self._by_topic[topic].remove(actor)
            if not self._by_topic[topic]:
                del self._by_topic[topic]

    def get(self, id: str) -> ActorProcess | None:
        return self._by_id.get(id)

    def of(self, job_or_pool: object) -> list[ActorProcess]:
        return list(self._by_topic.get(job_or_pool, ()))

    def __iter__(self) -> Iterator[ActorProcess]:
        return iter(self._by_id.values())

    def __len__(self) -> int:
        return len(self._by_id)

    def update_for(self, actor: ActorProcess) -> ActorUpdate:
        """The actor's next update, for the caller to fill in. It is sent at the end of the main loop's step."""
        self._urgent[actor] = None
        return self._updates[actor]

    def batched_update_for(self, actor: ActorProcess) -> ActorUpdate:
        """Like `update_for`, but the update is sent only with the next batch, or with anything urgent before that."""
        return self._updates[actor]

    def send_updates(self, now: float) -> None:
        due = list(self._updates if now >= self.next_batch else self._urgent)
        self._urgent = {}
        for actor in due:
            actor.send_update(self._updates.pop(actor))
        self.next_batch = min(self.next_batch, now + _BATCHING) if self._updates else math.inf
