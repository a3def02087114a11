"""A real RabbitMQ node, and the things that can happen to one."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import pika

from actors.messages.topology import Queue
from supervisor.private_broker.node import Node
from supervisor.private_broker.programs import find_programs
from tests.lab.waiting import until

_OF_A_LOOP = "perennial.loop.1"


def programs():
    return find_programs(os.environ.get("TEST_RABBITMQ_SERVER"))


@contextlib.contextmanager
def channel_to(url):
    connection = pika.Connection(pika.URLParameters(url))
    try:
        yield connection.channel()
    finally:
        if connection.is_open:
            connection.close()


class Broker:
    """Entering starts it. `config` is rabbitmq.conf text, `advanced` is a whole advanced.config."""

    def __init__(self, folder, config="", advanced="", **cluster):
        self.node = Node(Path(folder), programs(), config=config, advanced=advanced, **cluster)
        self.folder = self.node.folder
        self.name = self.node.name
        self.url = self.node.url
        self.port = self.node.port.number
        self.version = None  # known from the first start on

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.node.close()
            raise
        return self

    def __exit__(self, *_):
        self.node.close()

    @property
    def running(self):
        return self.node.server is not None and self.node.server.status is None

    @property
    def pid(self):
        return self.node.server.pid

    def launch(self):
        """Start it, if it is not running, without waiting."""
        if not self.running:
            self.node.start()

    def start(self):
        """Start it, if it is not running, and wait until it accepts logins."""
        self.launch()
        self.version = until(self._greeting, 120, f"the broker in {self.folder} to boot")
        with self.channel():
            pass

    def stop(self):
        self.thaw()
        self.node.stop()

    def kill(self):
        self.node.kill()

    def wipe(self):
        """Kill it and erase its data. The next start has the same port and login."""
        self.kill()
        self.node.erase()

    def freeze(self):
        self.node.server.send(signal.SIGSTOP)

    def thaw(self):
        if self.running:
            self.node.server.send(signal.SIGCONT)

    def ctl(self, *args):
        """Run rabbitmqctl and return what it printed."""
        argv = [self.node.programs.ctl, "--quiet", *map(str, args)]
        # Any free port: the tool's own range has room for only eleven at once.
        env = self.node.environment | {"RABBITMQ_CTL_DIST_PORT_MIN": "0", "RABBITMQ_CTL_DIST_PORT_MAX": "0"}
        done = subprocess.run(
            argv, env=env, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
        if done.returncode:
            raise RuntimeError(f"rabbitmqctl {args[0]} failed: {done.stderr}{done.stdout}")
        return done.stdout

    def eval(self, expression):
        """The printed value of an Erlang expression in the node, hundreds of times as fast as rabbitmqctl gives it."""
        address = f"127.0.0.1:{self.node.environment['RABBITMQ_DIST_PORT']}"
        argv = ["erl_call", "-R", "-address", address, "-e"]  # it finds the cookie in the node's HOME
        done = subprocess.run(
            argv, env=self.node.environment, input=f"{expression}.\n", capture_output=True, text=True, timeout=120
        )
        if not (value := re.fullmatch(r"\{ok, (.*)\}", done.stdout.strip(), re.DOTALL)):
            raise RuntimeError(f"{expression} failed: {done.stderr}{done.stdout}")
        return value[1]

    def alarm(self, on):
        """Raise or clear the memory alarm, which blocks every connection that publishes."""
        self.eval(f"vm_memory_monitor:set_vm_memory_high_watermark({'0.000001' if on else '0.4'})")
        until(lambda: ("memory" in self.eval("rabbit_alarm:get_alarms()")) == on, 60, "the alarm to change")

    def channel(self):
        """A context manager that gives a pika channel on a connection of its own."""
        return channel_to(self.url)

    def _greeting(self):
        """The version in the server's first frame. Unlike a failed pika connection, this logs nothing."""
        if not self.running:
            raise RuntimeError(f"the broker in {self.folder} died: {self.node.cause_of_death()}")
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as probe:
            probe.sendall(b"AMQP\0\0\x09\x01")
            if found := re.search(rb"\x07versionS.{4}(\d+)\.(\d+)\.(\d+)", probe.recv(4096), re.DOTALL):
                return tuple(map(int, found.groups()))
        return None


@contextlib.contextmanager
def suspended(broker, processes):
    """`processes` is an Erlang expression for a list of them."""
    broker.eval(f"persistent_term:put(held, {processes}), [sys:suspend(P) || P <- persistent_term:get(held)]")
    try:
        yield
    finally:
        broker.eval("[sys:resume(P) || P <- persistent_term:get(held)]")


def _queue_of(route):
    return next(need for need in route.needs if isinstance(need, Queue) and need.name == route.queue)


@contextlib.contextmanager
def half_made(broker, route):
    """Holds the queue that a route leads to in the middle of being made. Gives the future of its declaration."""
    name, arguments = _queue_of(route)
    with broker.channel() as channel, ThreadPoolExecutor() as pool, suspended(broker, "[ra_server_sup_sup]"):
        making = pool.submit(channel.queue_declare, name, durable=True, arguments=dict(arguments), timeout=60)
        until(lambda: depth(broker, name) is not None)
        yield making


@contextlib.contextmanager
def led_by_a_lost_node(broker, queue):
    """Has the broker's record of a queue name a leader that is gone, as in a cluster until the next election."""

    def name_leader(node):
        change = f"fun(Q) -> amqqueue:set_pid(Q, {{element(1, amqqueue:get_pid(Q)), {node}}}) end"
        update = f'fun() -> rabbit_amqqueue:update(rabbit_misc:r(<<"/">>, queue, <<"{queue}">>), {change}) end'
        in_transaction = "erlang:function_exported(rabbit_misc, execute_mnesia_transaction, 1)"  # on 3.10
        broker.eval(
            f"Update = {update}, case {in_transaction} of"
            " true -> rabbit_misc:execute_mnesia_transaction(Update); false -> Update() end"
        )

    with suspended(broker, f"['%2F_{queue}']"):  # or the real leader would correct the record
        name_leader("lost@localhost")
        yield
        name_leader("node()")


def kill_while_making(broker, routes):
    """Kills the broker once it has recorded these routes' queues, and before they have a leader. Starts it again."""
    broker.eval("sys:suspend(ra_server_sup_sup)")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(routes)) as pool:
        for route in routes:
            name, arguments = _queue_of(route)
            channel = stack.enter_context(broker.channel())
            pool.submit(channel.queue_declare, name, durable=True, arguments=dict(arguments), timeout=60)
        until(lambda: all(depth(broker, route.queue) is not None for route in routes))
        # Queues that were made just before would otherwise be lost too, since the list of them is saved late.
        broker.eval("mnesia:sync_log(), [dets:sync(Table) || Table <- dets:all()]")
        broker.kill()
    broker.start()


def kill_while_remaking(broker, route):
    """Kills the broker while its list of queues on disk still points to a deleted queue's log. Starts it again."""
    name, arguments = _queue_of(route)

    def make():
        with broker.channel() as channel:
            channel.queue_declare(name, durable=True, arguments=dict(arguments))

    make()
    broker.eval("[dets:sync(Table) || Table <- dets:all()]")
    saved = {path: path.read_bytes() for path in broker.folder.rglob("names.dets")}
    delete(broker, name)
    make()
    broker.eval("mnesia:sync_log()")
    broker.kill()
    for path, data in saved.items():  # the broker saves it twice a second, and may just have done so
        path.write_bytes(data)
    broker.start()


def depth(broker, queue):
    """The messages that wait in a queue, or None if there is no such queue."""
    with broker.channel() as channel, contextlib.suppress(pika.exceptions.ChannelClosedByBroker):
        return channel.queue_declare(queue, passive=True).method.message_count


def purge(broker, queues):
    """Gives how many messages were lost."""
    lost = 0
    for queue in queues:
        with broker.channel() as channel, contextlib.suppress(pika.exceptions.ChannelClosedByBroker):
            lost += channel.queue_purge(queue).method.message_count
    return lost


def policy(broker, pattern, rules, vhost="/"):
    """Sets a policy, named after its pattern, on the queues that match. `rules` has numbers and text."""
    terms = ", ".join(
        f'{{<<"{key}">>, {value}}}' if isinstance(value, int) else f'{{<<"{key}">>, <<"{value}">>}}'
        for key, value in rules.items()
    )
    name = f'<<"{pattern}">>'
    done = broker.eval(f'rabbit_policy:set(<<"{vhost}">>, {name}, {name}, [{terms}], 0, <<"queues">>, <<"lab">>)')
    if done != "ok":
        raise RuntimeError(f"the policy for {pattern} was refused: {done}")


def limit(broker, queue, most):
    """Sets a policy by which a queue that holds that many messages refuses more."""
    policy(broker, "^" + queue.replace(".", "[.]") + "$", {"max-length": most, "overflow": "reject-publish"})


def take_letters(broker, queue):
    """Empties a dead-letter queue. Gives the description and body of each message, twins included."""
    if not (count := depth(broker, queue)):
        return []
    arrived, letters = SimpleQueue(), []
    with broker.channel() as channel:
        channel.basic_qos(prefetch_count=500)
        channel.basic_consume(queue, lambda _, *delivery: arrived.put(delivery))
        for _ in range(count):
            method, properties, body = arrived.get(timeout=60)
            letters.append((json.loads(properties.headers["letter"]), body))
            channel.basic_ack(method.delivery_tag)
        # A letter that came back for want of its acknowledgement would pass for a twin.
        channel.queue_declare(queue, passive=True)
    return letters


def lose_a_timer(broker, timer_queues):
    """Takes one loop's timer out of the broker, as soon as there is one."""

    def take(timer_queue):
        with broker.channel() as channel, contextlib.suppress(pika.exceptions.ChannelClosedByBroker):
            method, properties, _ = channel.basic_get(timer_queue, auto_ack=True)
            return method and properties.type == _OF_A_LOOP

    until(lambda: any(map(take, timer_queues)), what="a timer")


def finished_timer_queues(broker):
    """Those whose dead-letter worker has started, which is the last step in making one."""
    names = broker.eval("""
        [binary_to_list(Name) || {_, Worker, _, _} <- supervisor:which_children(rabbit_fifo_dlx_sup),
                                 {resource, _, queue, Name} <- tuple_to_list(catch sys:get_state(Worker))]""")
    return set(re.findall(r'"(.+?)"', names))


def delete(broker, *queues):
    """Leaves a timer queue that is still being made: deleting it would end the whole node's dead-lettering."""
    finished = finished_timer_queues(broker)
    with broker.channel() as channel:
        for queue in queues:
            if queue in finished or ".timer." not in queue:
                channel.queue_delete(queue)


def publish(broker, exchange, key, *bodies, **properties):
    with broker.channel() as channel:
        for body in bodies:
            channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))
        channel.basic_qos(prefetch_count=1)  # its answer follows the publishes


def duplicate(broker, timer_queues, times=3):
    """Puts each waiting timer of a loop back several times over, and gives how many. Tasks go back as they were."""
    found = 0
    for timer_queue in timer_queues:
        with broker.channel() as channel, contextlib.suppress(pika.exceptions.ChannelClosedByBroker):
            for _ in range(min(200, channel.queue_declare(timer_queue, passive=True).method.message_count)):
                method, properties, body = channel.basic_get(timer_queue)
                if method and properties.type == _OF_A_LOOP:
                    found += 1
                    for _ in range(times):
                        channel.basic_publish(timer_queue, method.routing_key, body, properties)
                    channel.basic_ack(method.delivery_tag)
    return found
