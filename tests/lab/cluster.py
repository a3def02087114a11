"""Three RabbitMQ nodes in one cluster, which can be split."""

import contextlib
import secrets
from pathlib import Path

from supervisor.private_broker.files import write_private
from supervisor.private_broker.node import start_epmd
from supervisor.private_broker.ports import Port
from tests.lab.broker import Broker, programs
from tests.lab.waiting import until


class Cluster:
    """Entering starts it. All nodes have the same login.

    By default a node that is cut off goes on serving its clients, which is the harder case for them. For the other,
    pass `config="cluster_partition_handling = pause_minority"`.
    """

    def __init__(self, folder, config="", advanced=""):
        self.folder = Path(folder).absolute()
        self._epmd_port = Port()
        self.apart = None  # the node that is cut off
        self._stack = contextlib.ExitStack()
        self._stack.callback(self._epmd_port.release)
        shared = {"password": secrets.token_hex(24), ".erlang.cookie": secrets.token_hex(24)}
        self.nodes = []
        for name in "node0", "node1", "node2":
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            for file, secret in shared.items():
                write_private(self.folder / name / file, secret)
            node = Broker(self.folder / name, config, advanced, name=name, epmd=self._epmd_port)
            self.nodes.append(self._stack.push(node))
        self.urls = ",".join(node.url for node in self.nodes)

    def __enter__(self):
        with self._stack as stack:
            stack.callback(start_epmd(programs().epmd, self._epmd_port, self.folder).kill)
            for node in self.nodes:
                node.launch()
            for node in self.nodes:
                node.start()
            for node in self.nodes[1:]:
                node.ctl("stop_app")
                node.ctl("join_cluster", self.nodes[0].name)
                node.ctl("start_app")
            self._until_whole()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def partition(self, index):
        """Cut one node off from the other two, but not from its clients. Both sides notice at once."""
        self.heal()
        self.apart = self.nodes[index]
        # With the wrong cookie for its peers, no new connection can be made in either direction.
        self._for_each_peer("erlang:set_cookie(Peer, apart)", "erlang:disconnect_node(Peer)")

    def heal(self):
        """Rejoin the node. It restarts, as RabbitMQ requires of the losing side, so its clients are disconnected."""
        if self.apart:
            self.apart.stop()
            self.apart.start()
            self.apart = None
            self._until_whole()

    def lead(self, queue, node):
        """Asks for a node to lead a queue, and says whether it does."""
        name = f"'%2F_{queue}'"
        asked = f"catch ra:transfer_leadership({{{name}, node()}}, {{{name}, node()}})"
        return "already_leader" in node.eval(asked)

    def _for_each_peer(self, *steps):
        peers = ",".join(f"'{node.name}'" for node in self.nodes if node is not self.apart)
        self.apart.eval(", ".join(f"[{step} || Peer <- [{peers}]]" for step in steps))

    def _until_whole(self):
        for node in self.nodes:
            until(lambda node=node: self._members_seen_by(node) == len(self.nodes), 90, f"{node.name} to see its peers")

    @staticmethod
    def _members_seen_by(node):
        return int(node.eval("length(rabbit_nodes:all_running())"))
