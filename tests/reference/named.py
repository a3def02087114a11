"""Stories that are easy to get wrong, such as two options together or a reload that changes one. Each is a test."""

from tests.reference.story import (
    AddRow,
    Call,
    Cancel,
    Debounce,
    Job,
    Kill,
    Limit,
    Load,
    Move,
    Order,
    Purge,
    Retry,
    RetryAll,
    Schedule,
    Send,
    Story,
    Vanish,
    Wait,
)

NAMED = {}  # by title
SLOW = (Call(takes=6),)


def _add(title, *steps):
    NAMED[title] = Story(steps)


def _load(*jobs, hosts=(0,)):
    return Load(hosts, jobs)


_add(
    "an ordered subscriber on two hosts keeps its order",
    _load(Job("post", subscriber=True, limit=Limit("ledger", per="a", ordered=True)), hosts=(0, 1)),
    *(Send("post", label) for label in range(4)),
)
_add(
    "a debounced subscriber on two hosts runs with the last event",
    _load(Job("reindex", subscriber=True, debounce=Debounce(1)), hosts=(0, 1)),
    *(Send("reindex", label) for label in range(3)),
)
_add(
    "expired work spends no start of a rate",
    _load(Job("push", limit=Limit("partner", interval=10), expires=3)),
    Send("push", 1),
    Send("push", 2),
    Wait(11),
    Send("push", 3),
)
_add(
    "a rate goes on starting runs while sends outpace it and expire",
    _load(Job("push", limit=Limit("partner", interval=0.5), expires=3)),
    *(step for label in range(45) for step in (Send("push", label), Wait(1 / 3))),
)
_add(
    "a duplicate spends no start of a rate",
    _load(Job("push", limit=Limit("partner", interval=10), once_per="a")),
    Send("push", 1),
    Send("push", 2),
    Send("push", 3, a=1),
)
_add(
    "a join whose part has failed spends no start of a rate",
    _load(Job("push", limit=Limit("partner", interval=10))),
    Send("push", 1, calls=(Call(then="reject"),)),
    Send("push", 2, after=(1,)),
    Wait(1),
    Send("push", 3),
)
_add(
    "the rows of a spare line keep to a rate",
    _load(Job("welcome", limit=Limit("mail", interval=60), once_per="a", spare_line=True)),
    AddRow("welcome", 1),
    AddRow("welcome", 2, a=1),
)
_add(
    "the row of a spare line can hold its key back",
    _load(Job("welcome", limit=Limit("mail", running=1), once_per="a", spare_line=True)),
    AddRow("welcome", 1, calls=(Call(hold_back=5),)),
)
_add(
    "the row of a spare line that snoozes past its expiry does not run again",
    _load(Job("welcome", expires=30, once_per="a", spare_line=True)),
    AddRow("welcome", 1, calls=(Call(then="snooze", snooze=60),)),
    Wait(5),
    Wait(5),
    Wait(5),
)
_add(
    "a join's lifetime counts from the end of its parts",
    _load(Job("part"), Job("join", expires=3)),
    Send("part", 1, calls=SLOW),
    Send("join", 2, after=(1,)),
)
_add(
    "a debounced run's lifetime counts from the end of the pause",
    _load(Job("reindex", debounce=Debounce(5), expires=3)),
    Send("reindex", 1),
)
_add(
    "a run that was killed beside another still expires",
    _load(Job("push", limit=Limit("partner", interval=10, burst=2), expires=3)),
    Send("push", 1, calls=SLOW),
    Send("push", 2, calls=SLOW),
    Wait(1),
    Kill(0, "push"),
)
_add(
    "a slot's lifetime counts from the end of its jitter",
    _load(Job("sync", expires=3)),
    Schedule("sync", 1, 30, jitter=25),
    Wait(200),
)
_add(
    "a lifetime that a reload adds counts from when a send for later is due",
    _load(Job("remind")),
    Send("remind", 1, later=120),
    _load(Job("remind", expires=3)),
)
_add(
    "so does one that a reload adds to a plain task",
    _load(Job("remind", plain=True)),
    Send("remind", 1, later=120),
    _load(Job("remind", plain=True, expires=10)),
)
_add(
    "so does one that a reload adds as it makes the task tracked",
    _load(Job("remind", plain=True)),
    Send("remind", 1, later=120),
    _load(Job("remind", expires=3)),
)
_add(
    "a schedule of a task with once_per runs every slot, or is refused",
    _load(Job("sync", once_per="a")),
    Schedule("sync", 1, 5),
    Wait(20),
)
_add(
    "a backlog runs when a limit becomes a debounce for each document",
    _load(Job("reindex", limit=Limit("search", running=1))),
    *(Send("reindex", label, a=label) for label in range(3)),
    _load(Job("reindex", debounce=Debounce(1, per="a"))),
)
_add(
    "a debounce keeps the last send when a reload and its rollback have changed the keys",
    _load(Job("reindex", debounce=Debounce(1, per="a"))),
    Send("reindex", 1),
    _load(Job("reindex", debounce=Debounce(1, per="b"))),
    Send("reindex", 2),
    _load(Job("reindex", debounce=Debounce(1, per="a"))),
    Vanish(0),
    Wait(5),
)
_add(
    "a limit that loses its per holds for the work that waits",
    _load(Job("push", limit=Limit("partner", running=1, per="a"))),
    *(Send("push", label, a=label, calls=SLOW) for label in range(2)),
    _load(Job("push", limit=Limit("partner", running=1))),
)
_add(
    "a limit that gains a per counts the run of a job that the same reload removes",
    _load(Job("push", limit=Limit("partner", running=1))),
    Send("push", 1, calls=SLOW),
    Wait(1),
    _load(Job("pull", limit=Limit("partner", running=1, per="a"))),
    Send("pull", 2),
)
_add(
    "an order that gains a per holds for the work that waits",
    _load(Job("post", limit=Limit("ledger", ordered=True))),
    Send("post", 1, calls=(Call(then="snooze"),)),
    Wait(1),
    _load(Job("post", limit=Limit("ledger", per="a", ordered=True))),
    Send("post", 2),
)
_add(
    "a task that has schedules cannot gain a debounce",
    _load(Job("sync")),
    Schedule("sync", 1, 5),
    _load(Job("sync", debounce=Debounce(1))),
)
_ONE_AT_A_TIME = Limit("partner", running=1)
_add(
    "an old host counts the runs of a job that a reload has added to its limit",
    _load(Job("push", limit=_ONE_AT_A_TIME), hosts=(0, 1)),
    _load(Job("push", limit=_ONE_AT_A_TIME), Job("pull", limit=_ONE_AT_A_TIME), hosts=(1,)),
    Send("pull", 1, calls=SLOW),
    Wait(1),
    Send("push", 2),
    Wait(1),
    Send("push", 3),
    Wait(1),
)
_add(
    "an old host keeps to the terms that were loaded last",
    _load(Job("push", limit=Limit("partner", running=2)), hosts=(0, 1)),
    _load(Job("push", limit=_ONE_AT_A_TIME), hosts=(1,)),
    Send("push", 1, calls=SLOW),
    Send("push", 2, calls=SLOW),
    Wait(1),
)
_add(
    "a backlog drains when two hosts get a higher rate, one after the other",
    _load(Job("push", limit=Limit("partner", interval=360)), hosts=(0, 1)),
    *(Send("push", label) for label in range(30)),
    Wait(1),
    _load(Job("push", limit=Limit("partner", interval=0.5))),
    Wait(8),
    _load(Job("push", limit=Limit("partner", interval=0.5)), hosts=(1,)),
)
_add(
    "a backlog drains at a higher rate although a burst was spent under the old one",
    _load(Job("push", limit=Limit("partner", interval=360, burst=3))),
    *(Send("push", label) for label in range(6)),
    Wait(1),
    _load(Job("push", limit=Limit("partner", interval=0.5))),
)
_add(
    "a higher rate counts from a key's last start, though nothing waited when it was raised",
    _load(Job("push", limit=Limit("partner", interval=360, burst=3))),
    Send("push", 1),
    Send("push", 2),
    Wait(1),
    _load(Job("push", limit=Limit("partner", interval=10))),
    Wait(30),
    Send("push", 3),
)
_add(
    "a snooze lasts when ordered becomes running=1",
    _load(Job("post", limit=Limit("ledger", ordered=True))),
    Send("post", 1, calls=(Call(then="snooze", snooze=3600),)),
    Wait(1),
    _load(Job("post", limit=Limit("ledger", running=1))),
)
_add(
    "the rows of a tracked task run when it becomes plain",
    _load(Job("export")),
    Send("export", 1),
    _load(Job("export", plain=True)),
    Move("export"),
)
_add(
    "the rows of a tracked task run under its new name",
    _load(Job("export")),
    Send("export", 1),
    Schedule("export", 2, 5),
    _load(Job("report")),
    Move("export", "report"),
    Wait(12),
)
_add(
    "a slot that is retried under its task's new name has its effect once",
    _load(Job("sync")),
    Schedule("sync", 1, 30, calls=(Call(then="fail", once=True), Call(once=True))),
    Wait(1),
    _load(Job("refresh")),
    Move("sync", "refresh"),
    Wait(5),
)
_add(
    "a run that was sent on to a plain task runs after a rollback",
    _load(Job("export")),
    Send("export", 1, later=120),
    _load(Job("export", plain=True)),
    Move("export"),
    _load(Job("export")),
)
_add(
    "a dead join has a letter once the dead part that stood for it has been retried",
    _load(Job("part"), Job("join")),
    Send("part", 1, calls=(Call(then="reject"),)),
    Send("part", 2, later=120),
    Send("join", 3, after=(1, 2)),
    Wait(2),
    Cancel(2),
    Wait(2),
    Retry(1),
)
_add(
    "an old host's spare line leaves the runs of a task that has become tracked",
    _load(Job("welcome", plain=True, once_per="a", spare_line=True)),
    _load(Job("welcome", once_per="a", spare_line=True, concurrency=1), hosts=(1,)),
    *(Send("welcome", label, a=label, calls=SLOW) for label in (1, 3)),
    Wait(20),
)
_add(
    "a chain goes on when its failed link is retried",
    _load(Job("step")),
    Send("step", 1, calls=(Call(then="reject"),)),
    Send("step", 2, after=(1,)),
    Send("step", 3, after=(2,)),
    Wait(5),
    Retry(1),
)
_add(
    "a dead join goes on when all its dead parts are retried",
    _load(Job("part"), Job("join")),
    *(Send("part", label, calls=(Call(then="reject"),)) for label in range(20)),
    Send("join", 20, after=tuple(range(20))),
    Wait(5),
    RetryAll(),
)
_add(
    "a send for later in a transaction is healthy",
    _load(Job("remind", plain=True)),
    Send("remind", 1, later=120, within="commit"),
)
_add(
    "purge drops the sends for later in the outbox",
    _load(Job("remind", plain=True)),
    Send("remind", 1, later=120, within="commit"),
    Purge("remind"),
)
_add(
    "a chain that has ended is pruned whole",
    _load(Job("step", keep_runs=1)),
    Send("step", 0),
    *(Send("step", label, after=(label - 1,)) for label in range(1, 5)),
)
_add(
    "the once record of a run that raised Stop is pruned",
    _load(Job("credit")),
    Send("credit", 1, calls=(Call(then="stop", once=True),)),
)
_add(
    "the once record of a run that has expired is pruned",
    _load(Job("credit", expires=1)),
    Send("credit", 1, calls=(Call(then="fail", once=True),)),
)
_add(
    "the once record of a cancelled run is pruned",
    _load(Job("credit")),
    Send("credit", 1, calls=(Call(then="fail", once=True),)),
    Wait(1),
    Cancel(1),
)
_add(
    "the once record of a run whose host has vanished is pruned",
    _load(Job("credit")),
    Send("credit", 1, calls=(Call(takes=6, once=True),)),
    Wait(1),
    Vanish(0),
)
_add(
    "the once record of a message that is delivered again is pruned",
    _load(Job("credit", plain=True)),
    Send("credit", 1, calls=(Call(takes=6, once=True),)),
    Wait(1),
    Vanish(0),
)
_add(
    "the once record of a snoozed slot is pruned when its schedule is removed",
    _load(Job("sync")),
    Schedule("sync", 1, 30, calls=(Call(then="snooze", once=True),)),
    Wait(1),
)
_add(
    "the once record of a slot that took two attempts is pruned",
    _load(Job("sync")),
    Schedule("sync", 1, 30, calls=(Call(then="fail", once=True),)),
    Wait(10),
)
_add(
    "the keys of a removed job are pruned",
    _load(Job("welcome", once_per="a"), Job("other")),
    Send("welcome", 1),
    Wait(1),
    _load(Job("other")),
)
_add(
    "a schedule that is made anew runs its first slot again after a death",
    _load(Job("sync")),
    Schedule("sync", 1, 30),
    Wait(1),
    Order(1, "remove"),
    Schedule("sync", 1, 30, calls=SLOW),
    Wait(1),
    Kill(0, "sync"),
    Wait(60),
)
_add(
    "a death counts against a slot whose rule was changed while it ran",
    _load(Job("sync")),
    Schedule("sync", 1, 30, calls=SLOW),
    Wait(1),
    Schedule("sync", 1, 15),
    Kill(0, "sync"),
    Wait(5),
)
_add(
    "a stopped schedule stays so when it is set again with the same values",
    _load(Job("sync")),
    Schedule("sync", 1, 5, calls=(Call(then="stop"),)),
    Wait(1),
    Schedule("sync", 1, 5),
    Wait(10),
)
_add(
    "a tracked run with a key starts again one lease after its host has vanished",
    _load(Job("welcome", once_per="a")),
    Send("welcome", 1, calls=SLOW),
    Wait(1),
    Vanish(0),
)
_BY_ACCOUNT = Limit("ledger", per="a", ordered=True)
_add(
    "an event that waits for a busy job holds up only its own key",
    _load(Job("post", subscriber=True, limit=_BY_ACCOUNT, concurrency=1), Job("close", limit=_BY_ACCOUNT)),
    Send("post", 1, calls=SLOW),
    Wait(1),
    Send("post", 2),
    Wait(0.5),
    Send("close", 3, a=1),
)
_add(
    "two jobs that wait for a third under an order do not keep waking one another",
    _load(*(Job(name, limit=_BY_ACCOUNT) for name in ("open", "post", "close"))),
    Send("open", 1, calls=(Call(then="snooze", snooze=60),)),
    Send("post", 2),
    Send("close", 3),
)
_add(
    "a duplicate that has waited for its key keeps to a hold",
    _load(Job("fetch", limit=Limit("partner", running=2), once_per="a")),
    Send("fetch", 1, calls=(Call(takes=3, then="snooze", hold_back=15),)),
    Send("fetch", 2),
)
_add(
    "the key of a run that is cancelled after its actor's death is pruned",
    _load(Job("welcome", once_per="a")),
    Send("welcome", 1, calls=SLOW),
    Wait(1),
    Kill(0, "welcome"),
    Cancel(1),
)
_add(
    "an ordered key goes on when the schedule whose slot was next is removed",
    _load(Job("sync", limit=_BY_ACCOUNT), Job("post", limit=_BY_ACCOUNT)),
    Send("post", 1, calls=(Call(hold_back=15),)),
    Wait(1),
    Schedule("sync", 2, 30),
    Wait(1),
    Send("post", 3),
    Wait(1),
    Order(2, "remove"),
)
_add(
    "a job that is new to a limit starts when an old actor's run ends",
    _load(Job("push", limit=_ONE_AT_A_TIME)),
    Send("push", 1, calls=SLOW),
    Wait(1),
    _load(Job("push", limit=_ONE_AT_A_TIME), Job("pull", limit=_ONE_AT_A_TIME)),
    Send("pull", 2),
)
_add(
    "an event that has expired in a tracked subscriber's queue does not run",
    _load(Job("refresh", subscriber=True, expires=10)),
    Vanish(0),
    Send("refresh", 1),
    Wait(20),
)
_add(
    "a trigger runs a schedule that was paused before its first slot",
    _load(Job("sync")),
    Schedule("sync", 1, 30),
    Order(1, "pause"),
    Order(1, "trigger"),
    Wait(5),
)
_add(
    "a trigger runs the interrupted slot of a paused schedule",
    _load(Job("sync"), hosts=(0,)),
    Schedule("sync", 1, 30, calls=SLOW),
    Wait(1),
    Vanish(0),
    _load(Job("sync"), hosts=(1,)),
    Order(1, "pause"),
    Wait(100),
    Order(1, "trigger"),
    Wait(5),
)
_add(
    "a trigger runs the snoozed slot of a paused schedule that has a limit",
    _load(Job("sync", limit=_ONE_AT_A_TIME)),
    Schedule("sync", 1, 30, calls=(Call(then="snooze", snooze=30),)),
    Wait(1),
    Order(1, "pause"),
    Order(1, "trigger"),
    Wait(5),
)
_add(
    "a death spends an attempt although the plain task becomes tracked",
    _load(Job("export", plain=True)),
    Send("export", 1, calls=SLOW),
    Wait(1),
    Kill(0, "export"),
    _load(Job("export")),
)

_X_IN_ORDER = Limit("x", ordered=True)
_X_BY_A = Limit("x", per="a", ordered=True)
_add(
    "a run whose job leaves a limit counts against every key if the same deploy changes per=",
    _load(Job("pull", limit=_X_IN_ORDER), Job("push", limit=_X_IN_ORDER)),
    Send("pull", 1, a=1, calls=SLOW),
    Wait(1),
    Send("push", 2, a=1),
    _load(Job("pull"), Job("push", limit=_X_BY_A)),
)
_add(
    "a run whose job leaves a limit does not keep a new key waiting once it has ended",
    _load(Job("pull", limit=_X_BY_A)),
    Send("pull", 1, a=1, calls=SLOW),
    Wait(1),
    _load(Job("pull"), Job("push", limit=Limit("x", per="b", ordered=True))),
    Send("push", 2, b=1),
)
_add(
    "a run whose job is removed holds up only its own key, although the other job has once_per=",
    _load(Job("pull", limit=Limit("x", running=1, per="a"))),
    Send("pull", 1, a=1, calls=SLOW),
    Wait(1),
    _load(Job("push", limit=Limit("x", running=1, per="a"), once_per="b")),
    Send("push", 2, a=2),
)
_add(
    "a limit goes on as soon as the run ends whose job has moved to another limit",
    _load(Job("push", limit=_X_IN_ORDER), Job("pull", limit=_X_IN_ORDER)),
    Send("pull", 1, calls=SLOW),
    Wait(2),
    _load(Job("push", limit=_X_IN_ORDER), Job("pull", limit=Limit("y", ordered=True))),
    Send("push", 2),
)
_add(
    "a run that has waited for its once key keeps its place when an order is added",
    _load(Job("post", limit=Limit("x", running=2), once_per="a")),
    Send("post", 1, calls=(Call(takes=1, then="snooze"),)),
    Send("post", 2),
    Wait(1),
    Send("post", 3),
    _load(Job("post", limit=_X_IN_ORDER, once_per="a")),
)
_add(
    "a run that has waited for its once key goes before another job's when an order is added",
    _load(Job("push", limit=Limit("x", interval=3)), Job("pull", limit=Limit("x", interval=3), once_per="a")),
    Send("pull", 1, calls=(Call(then="snooze"),)),
    Send("pull", 2),
    Wait(0.5),
    _load(Job("push", limit=_X_IN_ORDER), Job("pull", limit=_X_IN_ORDER, once_per="a")),
    Send("push", 3),
)
_BUSY_SUBSCRIBER = Job("reindex", subscriber=True, debounce=Debounce(1, per="a"), concurrency=1)
_add(
    "an event breaks a debounce's pause although no worker is free to make its key",
    _load(_BUSY_SUBSCRIBER),
    Send("reindex", 1, a=1, calls=(Call(takes=0.9),)),
    Wait(0.8),
    Send("reindex", 2),
    Wait(0.8),
    Send("reindex", 3),
)
_add(
    "an event that came before longest= had passed is the last, although no worker was free to make its key",
    _load(Job("reindex", subscriber=True, debounce=Debounce(2, per="a", longest=2.5), concurrency=1)),
    Send("reindex", 1, a=1, calls=SLOW),
    Wait(0.5),
    Send("reindex", 2),
    Wait(1),
    Send("reindex", 3),
    Wait(1),
    Send("reindex", 4),
)
_add(
    "an event that comes after the pause, just before a worker is free, may get a run of its own",
    _load(_BUSY_SUBSCRIBER),
    Send("reindex", 1, a=1, calls=(Call(takes=1),)),
    Send("reindex", 2),
    Wait(1.7),
    Send("reindex", 3),
)
_add(
    "a removed task's paused schedule does not hold up an order",
    _load(Job("pull", limit=_X_IN_ORDER), Job("push", limit=_X_IN_ORDER)),
    Schedule("pull", 1, 30),
    Order(1, "pause"),
    _load(Job("push", limit=_X_IN_ORDER)),
    Send("push", 2),
    Wait(5),
)
_add(
    "a removed task's schedule does not hold up an order once its slot is due",
    _load(Job("pull", limit=_X_IN_ORDER)),
    Schedule("pull", 1, 5),
    Wait(1),
    _load(Job("push", limit=_X_IN_ORDER)),
    Wait(5),
    Send("push", 2),
    Wait(5),
)
_add(
    "an order goes on when a busy job's schedule is removed from its head",
    _load(Job("pull", limit=_X_BY_A, concurrency=1), Job("push", limit=_X_BY_A)),
    Schedule("pull", 1, 5),
    Send("pull", 2, a=1, calls=(Call(takes=30),)),
    Wait(6),
    Send("push", 3),
    Wait(8),
    Order(1, "unschedule"),
)
_add(
    "an order goes on when a removed task's snoozed run is moved out of it",
    _load(Job("pull", limit=_X_IN_ORDER), Job("push", limit=_X_IN_ORDER)),
    Send("pull", 1, calls=(Call(then="snooze", snooze=20),)),
    Send("push", 2),
    Wait(1),
    _load(Job("fetch"), Job("push", limit=_X_IN_ORDER)),
    Wait(1),
    Move("pull", to="fetch"),
)
_add(
    "a spare line's row that fails under a plain task leaves nothing to move",
    _load(Job("welcome", once_per="b", spare_line=True, attempts=1)),
    Send("welcome", 1, calls=(Call(then="fail"),)),
    _load(Job("welcome", plain=True, once_per="b", spare_line=True, attempts=1), hosts=(1,)),
)
for before, after in (2, 1), (1, 2):
    _add(
        f"the release that finds a killed run may judge it, when attempts= goes from {before} to {after}",
        _load(Job("export", attempts=before)),
        Send("export", 1, calls=SLOW),
        Wait(1),
        Kill(0, "export"),
        _load(Job("export", attempts=after)),
    )
_add(
    "a retry expires by the time at which longest= let its run start",
    _load(Job("reindex", debounce=Debounce(5, longest=7))),
    Send("reindex", 1),
    Wait(3.5),
    Send("reindex", 2, calls=(Call(takes=6, then="fail"),), expires=8),
)
_add(
    "a host that lacks a spare line keeps the keys that another host's line needs",
    _load(Job("welcome", once_per="b", spare_line=True, keep_runs=10, keep_keys=5), hosts=(0, 1)),
    AddRow("welcome", 1),
    Wait(8),
    _load(Job("other")),
    *(Wait(5) for _ in range(8)),
)
_add(
    "a spare line does not add a superseded row again once keep_runs= has passed",
    _load(Job("reindex", debounce=Debounce(5), once_per="b", spare_line=True, keep_runs=10)),
    AddRow("reindex", 1),
    AddRow("reindex", 2, b=1),
    Wait(3),
    Send("reindex", 3),
    Wait(2),
    Wait(8),
    Send("reindex", 4, later=4),
    Wait(8),
)
NAMED["a host that stays finds a slot with jitter in time, when the one that planned it has gone"] = Story(
    (
        _load(Job("f"), hosts=(0, 1)),
        Send("f", 1),
        Schedule("f", 2, 5, jitter=4, missed="skip"),
        Wait(20),
        Vanish(0),
        Wait(6),
    ),
    seed=48543,
)
_add(
    "the once record of a message that is purged is pruned",
    _load(Job("credit", plain=True)),
    Send("credit", 1, calls=(Call(takes=6, once=True),)),
    Wait(1),
    Kill(0, "credit"),
    Purge("credit"),
)
NAMED["a debounced join whose part waits again does not shorten the pause of another"] = Story(
    (
        _load(Job("f", debounce=Debounce(5, longest=5)), hosts=(0, 1)),
        Send("f", 1),
        Send("f", 2, after=(1,)),
        Send("f", 3, after=(2,)),
        Wait(2),
        Wait(1),
        Send("f", 4),
        Wait(2),
        Retry(1),
        Send("f", 6, after=(3,)),
    ),
    seed=502469,
)

_POST = Limit("ledger", per="a", ordered=True)
NAMED["a slot that will have expired by its start spends none of the rate"] = Story(
    (
        _load(Job("f", limit=Limit("x", interval=10, burst=3), expires=10)),
        Schedule("f", 1, 15),
        Wait(10.003),
        Send("f", 3, calls=(Call(hold_back=15),)),
        Send("f", 4),
        Wait(5),
        Schedule("f", 10, 15),
        Wait(10.001),
        Send("f", 11),
        Wait(5),
    ),
    seed=693198,
)
_add(
    "a schedule that a lost host holds keeps its old key",
    _load(Job("f", limit=_POST), hosts=(1,)),
    Schedule("f", 1, 30, calls=SLOW),
    Wait(1),
    Vanish(1),
    Send("f", 2),
    Schedule("f", 1, 30, a=1),
)
_add(
    "a removed task's run that has no key holds up every key of its order",
    _load(Job("f", limit=Limit("ledger", ordered=True)), Job("g")),
    Send("f", 1),
    Send("g", 2, a=1),
    _load(Job("f", limit=_POST), Job("g", limit=_POST)),
    _load(Job("g", limit=_POST)),
)
_add(
    "a slot may be missed behind a run of its order that waits for a once key",
    _load(Job("f", limit=_POST, once_per="b")),
    Schedule("f", 4, 5, missed="skip", b=2, calls=(Call(takes=3),)),
    Wait(2),
    Send("f", 5),
    Send("f", 8, a=1, calls=(Call(takes=3),)),
    Wait(5),
)
_add(
    "a snoozed run gives up its place while its limit has no order",
    _load(Job("f", limit=Limit("x", ordered=True))),
    Send("f", 1, calls=(Call(then="snooze"),)),
    Wait(1),
    _load(Job("f", limit=Limit("x", running=1)), hosts=(1,)),
    Wait(1),
    _load(Job("f", limit=Limit("x", ordered=True))),
    Send("f", 7),
)
NAMED["events of two queues have no order between them, though their runs are moved to one job"] = Story(
    (
        _load(Job("f", subscriber=True, limit=Limit("y", ordered=True)), hosts=(0, 1)),
        Schedule("f", 1, 15, calls=SLOW),
        Wait(0.5),
        Send("f", 2),
        _load(Job("f1", subscriber=True, limit=Limit("y", ordered=True)), hosts=(1,)),
        Send("f1", 5),
        Wait(0.5),
        Move("f", to="f1"),
    ),
    seed=661002,
)
_add(
    "a join gets a letter of its own if its dead part keeps no row to retry",
    _load(Job("f", once_per="a", spare_line=True, attempts=1)),
    Send("f", 6, calls=(Call(then="fail"),)),
    Send("f", 8, after=(6,)),
    _load(Job("f", plain=True, once_per="a", spare_line=True, attempts=1), hosts=(1,)),
)
_add(
    "a running slot counts against its own key, though its schedule and then per= have changed",
    _load(Job("f", limit=Limit("ledger", ordered=True))),
    Schedule("f", 1, 5, calls=SLOW),
    Wait(0.5),
    Schedule("f", 2, 5),
    Schedule("f", 1, 30, a=1),
    _load(Job("f", limit=_POST)),
    Wait(8),
)
NAMED["a join that is sent after a dead join may die before a retry has revived that"] = Story(
    (
        _load(Job("g"), Job("h")),
        Send("g", 2, calls=(Call(then="reject"),)),
        Send("g", 3, after=(2,)),
        Wait(0.5),
        Retry(2),
        Send("h", 5, after=(3,)),
        Send("h", 6, after=(5,), always=True),
    ),
    seed=721854,
)
NAMED["a chain that is sent after a dead join may die whole before a retry has revived that"] = Story(
    (
        _load(Job("f"), Job("g", attempts=1)),
        Send("g", 2),
        Send("g", 5, calls=(Call(then="fail"),), after=(2,)),
        Send("f", 7, after=(5,)),
        Wait(1),
        Retry(5),
        Send("f", 10, after=(7,)),
        Send("f", 12, after=(10,)),
    ),
    seed=876971,
)
NAMED["a revived join may end at once, as a duplicate"] = Story(
    (
        _load(Job("f", once_per="a")),
        Send("f", 1, calls=(Call(then="reject"),)),
        Send("f", 2, after=(1,)),
        Send("f", 3, after=(2,)),
        Wait(1),
        Retry(1),
    ),
    seed=845208,
)
_add(
    "a schedule that is changed after a skipped slot is late only from that change",
    _load(Job("g", limit=Limit("x", running=1))),
    Wait(3),
    Schedule("g", 2, 5, rule="cron", missed="skip", calls=SLOW),
    Wait(10),
    Order(2, "trigger"),
    Schedule("g", 2, 15),
    Wait(1),
)
NAMED["an actor that leaves gives back a message that waits for its key"] = Story(
    (
        _load(Job("f", plain=True, once_per="a"), hosts=(0, 1)),
        Wait(1),
        Send("f", 3, later=1),
        Send("f", 5, calls=SLOW),
        _load(Job("f", plain=True)),
        Wait(1),
    ),
    seed=854660,
)
_add(
    "a debounced run that began at its longest keeps its expiry when its actor dies",
    _load(Job("f", debounce=Debounce(5, longest=5), expires=3)),
    Send("f", 1),
    Wait(2),
    Send("f", 2, calls=SLOW),
    Wait(5),
    Kill(0, "f"),
)
_add(
    "a dead run can be retried once its task is plain, if a spare line feeds that task",
    _load(Job("g", once_per="b", spare_line=True)),
    Send("g", 1, calls=(Call(then="reject"),)),
    Wait(1),
    _load(Job("g", plain=True, once_per="b", spare_line=True)),
    RetryAll(),
)
NAMED["a schedule that is changed while it runs has its new limit key after its actor's death"] = Story(
    (
        _load(Job("f", limit=Limit("x", interval=60, burst=3, per="a"))),
        Schedule("f", 2, 15, a=1, calls=(Call(takes=6),)),
        Wait(1),
        Send("f", 3),
        Send("f", 4, calls=(Call(takes=6),)),
        Schedule("f", 2, 5),
        Wait(1),
        Kill(0, "f"),
        Wait(1),
    ),
    seed=721760586,
)
NAMED["a lost slot that began before its task had a debounce holds up that key until the lease lapses"] = Story(
    (
        _load(Job("f", limit=Limit("x", ordered=True))),
        Schedule("f", 2, 30, calls=(Call(takes=3),)),
        Send("f", 3),
        Wait(1),
        Vanish(0),
        _load(Job("f", debounce=Debounce(5))),
    ),
    seed=721795286,
)
NAMED["a run that died on a host where its task is plain is not among the dead runs to retry"] = Story(
    (
        _load(Job("f", debounce=Debounce(1), once_per="b", spare_line=True, attempts=1)),
        Send("f", 1, calls=(Call(then="fail"),)),
        _load(Job("f", plain=True, once_per="b", spare_line=True, attempts=1), hosts=(1,)),
        Wait(1),
        RetryAll(),
    ),
    seed=721834134,
)
NAMED["a message that a leaving actor gives back goes to the next release"] = Story(
    (
        _load(Job("f", plain=True, once_per="a")),
        Send("f", 1, a=1, calls=(Call(then="fail"), Call(takes=1))),
        Send("f", 4, a=1, calls=(Call(takes=3, then="snooze", snooze=1, once=True),)),
        Wait(2),
        Wait(1),
        Wait(1),
        _load(Job("f", once_per="a")),
    ),
    seed=721849188,
)
