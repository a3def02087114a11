"""Ties one Celery app to one of ours: declares the jobs, and takes over Celery's sends."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from types import SimpleNamespace
from typing import Any

from celery.app.task import Context
from celery.exceptions import NotRegistered
from celery.schedules import crontab
from celery.utils.imports import instantiate
from msgspec.structs import replace

from actors import client
from actors import options as check
from actors.app import App
from actors.celery import beat as beat_entries
from actors.celery import messages, running, sending, settings
from actors.celery.jobs import AdoptedTask, job_name
from actors.celery.messages import Call
from actors.celery.worker import Worker
from actors.errors import BadArguments, UsageError, did_you_mean
from actors.jobs import DeadHook
from actors.messages.envelope import DeadLetter
from actors.options import TaskOptions
from actors.protocol.specs import JobSpec
from actors.run import Reject
from actors.store.status import RunStatus

BY_NAME = "celery.by_name"  # the job that passes on calls whose sender had not imported their task
DEATHS = "celery.record_deaths"  # the job that tells Celery of runs that ended with their actor
_MOST_REMEMBERED = 4096
_LOOP_PREFIX = "beat:"
_LOOP_GROUP = "celery beat"
_OF_A_POOL = ("processes", "concurrency", "memory")  # a task that is given one of these leaves its queue's group

_log = logging.getLogger(__name__)


class Adoption:
    """Implements `Adopted`. That protocol, in `actors/definitions.py`, describes its methods."""

    def __init__(self, celery_app: Any, app: App, options: Any, exclude: Any, *, beat: bool, send: bool) -> None:
        self.celery_app = celery_app
        self.warnings: list[str] = []
        self._app = app
        self._options = _checked_options(options)
        self._excluded = _checked_patterns(exclude)
        self._has_beat = check.flag(beat, "beat")
        self._jobs: dict[str, AdoptedTask] = {}  # by Celery's name of the task
        self._declaring = threading.RLock()
        self._has_declared_all = False
        self._refusal: Exception | None = None  # why the jobs could not be declared
        self._queue_of = functools.lru_cache(_MOST_REMEMBERED)(functools.partial(settings.queue_of, celery_app))
        self._warned_of = set[tuple[str, str]]()  # pairs of a task's name and an ignored option of its calls
        self._worker = Worker(celery_app)
        self._producer = sending.Producer(self._deliver)
        if check.flag(send, "send"):
            _patch_part(celery_app, "amqp", "send_task_message", lambda _: self._send_task_message)
        _patch_part(celery_app, "control", "revoke", lambda control: functools.partial(self._revoke, control.revoke))

    # Sending

    @functools.cached_property
    def _celerys_send(self) -> Any:
        """Celery's own `send_task_message`. It is made at the first send, since making it reads the settings."""
        settings.check_app(self.celery_app.conf)
        return self.celery_app.amqp._create_task_sender()

    def _send_task_message(self, producer: Any, name: str, message: Any, **options: Any) -> Any:
        """Every send of Celery's comes through here: calls, retries, the canvas and beat."""
        if self._is_excluded(name):
            return self._celerys_send(producer, name, message, **options)
        self._warn_of_ignored(name, options)
        options["retry"] = False  # our send waits for the broker by itself
        return self._celerys_send(self._producer, name, message._replace(sent_event=None), **options)

    def _warn_of_ignored(self, name: str, options: Mapping[str, Any]) -> None:
        """Logs a call's `queue=` or `priority=`, once for each task, since `check` cannot see them."""
        for option, text in settings.ignored_options(options, self._queue_of(name)).items():
            if (name, option) not in self._warned_of:
                self._warned_of.add((name, option))
                _log.warning("A call of %s has %s", name, text)

    def _deliver(self, call: Call, serializer: str) -> None:
        if (attempt := running.CURRENT.get()) and attempt.is_retried_by(call):
            attempt.keep_retry(call, serializer)
        else:
            self._send(call, serializer)

    def _send(self, call: Call, serializer: str) -> None:
        job = self._job_for(call.headers["task"]) or self._by_name_job()
        sending.send(job, call, serializer, self.celery_app)

    def _revoke(
        self, broadcast: Any, task_id: Any, destination: Any = None, terminate: bool = False, **more: Any
    ) -> Any:
        """Cancels tracked runs. Any other id is passed on to Celery's own workers, in case some are left."""
        ids = list(task_id) if isinstance(task_id, list | tuple | set) else [task_id]
        known = set[str]()
        if any(job.is_tracked for job in map(self._job_for, list(self.celery_app.tasks)) if job):
            for id in ids:
                for run in sending.runs_of(self._app, id):
                    known.add(id)
                    if terminate or run.state != "running":
                        self._cancel(id, run)
        if not (others := [id for id in ids if id not in known]):
            return None
        _log.warning(
            "%s is no tracked run, so only Celery's own workers hear of its revoke. Give its task track=True.",
            others[0],
        )
        return broadcast(others, destination=destination, terminate=terminate, **more)

    def _cancel(self, task_id: str, run: RunStatus[str]) -> None:
        """Cancels a run. If it was waiting, no actor will see it again, so Celery is told from here."""
        body = client.tracking.body_of(self._app, run)
        if not client.tracking.cancel_in(self._app, run.job, run.id):
            return
        try:
            call = Call.read(messages.decode(body, self.celery_app.conf.accept_content), run.job, task_id)
        except BadArguments:
            call = Call.read({}, run.job, task_id)
        if task := self.celery_app.tasks.get(call.headers["task"]):
            running.announce_revoked(task, call, "revoked")
        else:  # this process has not imported the task
            self.celery_app.backend.mark_as_revoked(task_id, "revoked", request=Context(running.request_of(call)))

    # Jobs

    def _is_excluded(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._excluded)

    def _job_for(self, name: str) -> AdoptedTask | None:
        """The job of a task that this process has imported. It is declared at its first use."""
        if job := self._jobs.get(name):
            return job
        if self._is_excluded(name) or (task := self.celery_app.tasks.get(name)) is None:
            return None
        with self._declaring:
            if name not in self._jobs:
                try:
                    self._jobs[name] = self._app._add(self._make_job(task))
                except UsageError as error:
                    raise UsageError(
                        f"Celery's task {name} cannot be adopted: {error} To leave it to Celery, name it in exclude=."
                    ) from None
        return self._jobs[name]

    def _make_job(self, task: Any) -> AdoptedTask:
        given = self._options_for(task.name)
        shared = settings.group_options(self.celery_app.conf, settings.queue_of(self.celery_app, task.name))
        if given.keys() & _OF_A_POOL:
            shared = {"memory": shared.get("memory")}
        options = self._app._with_defaults(shared | settings.task_options(task) | given, TaskOptions)

        def run(arguments: dict[str, Any]) -> None:
            running.Attempt(job, arguments, self._send).perform()

        job = AdoptedTask(self._app, task, run, options)
        return job

    def _options_for(self, name: str) -> dict[str, Any]:
        """What `options=` gives this name. Later patterns override earlier ones, and the exact name overrides all."""
        matching = [options for pattern, options in self._options.items() if fnmatchcase(name, pattern)]
        return {key: value for each in [*matching, self._options.get(name, {})] for key, value in each.items()}

    def _by_name_job(self) -> Any:
        with self._declaring:
            if BY_NAME not in self._app.jobs:
                task = SimpleNamespace(name=BY_NAME, app=self.celery_app, serializer="json", run=None, time_limit=None)
                options = settings.group_options(self.celery_app.conf, self.celery_app.conf.task_default_queue)
                job = AdoptedTask(self._app, task, self._pass_on, options | {"name": BY_NAME})
                job.sentry_integration = ""
                self._app._add(job)
        return self._app.jobs[BY_NAME]

    def _pass_on(self, arguments: dict[str, Any]) -> None:
        """Sends a call to its task's own job. The name is only looked up among the tasks, and never imported."""
        call = Call.read(arguments, "", "")
        name = str(call.headers["task"])
        if job := self._job_for(name):
            call.headers["eta"] = None  # it has waited already
            sending.send(job, call, job.task.serializer, self.celery_app)
            return
        self.celery_app.backend.mark_as_failure(
            call.headers["id"], NotRegistered(name), request=Context(running.request_of(call))
        )
        raise Reject(f"Celery has no task {name!r:.120}. Import its module in the app, and then replay this letter")

    def _record_death(self, letter: DeadLetter) -> None:
        # The error of a run that has raised begins with the exception's class. Celery knows of those already.
        job = self._app.jobs.get(letter.job)
        if isinstance(job, AdoptedTask) and job.name != BY_NAME and not letter.error.partition(":")[0].isidentifier():
            with contextlib.suppress(BadArguments):
                running.record_death(job, letter.body, letter.message_id, letter.error)

    def declare_jobs(self) -> None:
        if self._refusal:
            raise self._refusal
        if not self._has_declared_all:
            self._has_declared_all = True  # first, since importing the tasks runs Django's checks, which come back here
            try:
                self._declare_all()
            except Exception as error:
                self._refusal = error
                raise

    def _declare_all(self) -> None:
        celery_app = self.celery_app
        settings.check_app(celery_app.conf)
        celery_app.loader.import_default_modules()
        jobs = [job for job in map(self._job_for, sorted(celery_app.tasks)) if job]
        self._by_name_job()
        self._app._add(_SleepingHook(self._app, self._record_death, {"name": DEATHS}))
        self._app.dead_hooks.append(DEATHS)
        entries = beat_entries.entries_of(celery_app) if self._has_beat else {}
        for name, entry in entries.items():
            self._declare_loop(str(name), entry)
        self._check_patterns([*self._jobs, *(_LOOP_PREFIX + str(name) for name in entries)])
        self.warnings += settings.warnings_for(celery_app, [job.task for job in jobs])
        scheduler = str(celery_app.conf.beat_scheduler)
        if self._has_beat and "PersistentScheduler" not in scheduler:
            self.warnings.append(
                f"Celery's beat_scheduler is {scheduler}, but only beat_schedule is read. Copy its other entries into"
                " stored schedules, or keep `celery beat` and give beat=False."
            )

    def _declare_loop(self, name: str, entry: Any) -> None:
        try:
            if not isinstance(entry, Mapping) or not isinstance(task := entry.get("task"), str):
                raise UsageError("it is not a dict with a 'task' and a 'schedule'. Give it both")
            if task not in self._jobs and not self._is_excluded(task):
                hint = did_you_mean(task, self._jobs)
                raise UsageError(f"there is no task {task!r}. Import its module, or remove the entry. {hint}".strip())
            schedule = entry.get("schedule")
            if entry.get("relative") and not isinstance(schedule, crontab):
                raise UsageError("'relative' is not supported. Use a crontab")
            options: Any = {"name": job_name(_LOOP_PREFIX + name), "group": _LOOP_GROUP}
            options |= beat_entries.timing_of(schedule, self.celery_app.timezone)
            options |= self._options.get(_LOOP_PREFIX + name, {})
            self._app.loop(**options)(functools.partial(beat_entries.send_entry, self.celery_app, entry))
            if not self._is_excluded(task):
                ignored = settings.ignored_options(entry.get("options") or {}, self._queue_of(task))
                self.warnings += [f"The entry {name!r:.100} of beat_schedule has {text}" for text in ignored.values()]
        except UsageError as error:
            raise UsageError(
                f"The entry {name!r:.100} of beat_schedule cannot be adopted: {str(error).rstrip('.')}"
                f"{'' if str(error).endswith('?') else '.'} To leave the schedule to `celery beat`, give beat=False."
            ) from None

    def _check_patterns(self, names: list[str]) -> None:
        for pattern in self._options:
            if not any(name == pattern or fnmatchcase(name, pattern) for name in names):
                raise UsageError(f"options= has {pattern!r}, which is no adopted task. {did_you_mean(pattern, names)}")

    def start_template(self) -> None:
        self._worker.start()

    def start_actor(self) -> None:
        self._worker.start_process()

    def stop_actor(self) -> None:
        self._worker.stop_process()


class _SleepingHook(DeadHook[Any, None]):
    """An `on_dead` job that has an actor only while there are letters."""

    is_built_in = True

    def spec(self) -> JobSpec:
        return replace(super().spec(), least=0)


def _patch_part(celery_app: Any, part: str, method: str, replacement_for: Callable[[Any], object]) -> None:
    """Replaces a method of the app's `amqp` or `control`, without making that early, which would read the settings."""

    def patched(made: Any) -> Any:
        setattr(made, method, replacement_for(made))
        return made

    if part in vars(celery_app):
        patched(getattr(celery_app, part))
    else:
        kind = getattr(celery_app, f"{part}_cls")
        setattr(celery_app, f"{part}_cls", lambda app: patched(instantiate(kind, app=app)))


def _checked_options(given: Any) -> dict[str, Mapping[str, Any]]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(each, Mapping) for each in given.values()):
        raise UsageError("options= must be a dict of dicts, such as {'shop.tasks.mail': {'track': True}}.")
    for name, options in given.items():
        if not str(name).startswith(_LOOP_PREFIX):
            check.refuse_unknown(options, TaskOptions, f"The task {name}")
        if refused := options.keys() & {"name", "supplied"}:
            raise UsageError(f"options= gives {name} {min(refused)}=, which an adopted task cannot have. Remove it.")
    return {str(name): options for name, options in given.items()}


def _checked_patterns(given: Any) -> list[str]:
    patterns = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, str) for each in patterns):
        raise UsageError("exclude= must be a list of tasks' names or patterns, such as ['billing.*'].")
    return patterns
