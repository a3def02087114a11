"""Makes a failing story as short and as plain as it can be while it fails in the same way."""

from dataclasses import MISSING, fields, is_dataclass, replace

from tests.reference.story import TENANT, Job, Limit, Load, Wait, has_scope, ways_to_keys


def shrink(story, still_fails):
    while True:
        before = story
        for simplify in _without_steps, _with_plainer_options, _with_plainer_steps:
            place = 0
            while place < len(candidates := list(simplify(story))):
                if candidates[place] != story and still_fails(candidates[place]):
                    story = candidates[place]
                else:
                    place += 1
        if story == before:
            return story


def _without_steps(story):
    for place in reversed(range(len(story.steps))):
        yield replace(story, steps=story.steps[:place] + story.steps[place + 1 :])


def _with_plainer_steps(story):
    for place, step in enumerate(story.steps):
        for plainer in _plainer_step(step):
            yield replace(story, steps=(*story.steps[:place], plainer, *story.steps[place + 1 :]))


def _plainer_step(step):
    if isinstance(step, Load):
        yield from (replace(step, hosts=(host,)) for host in step.hosts if len(step.hosts) > 1)
    elif isinstance(step, Wait):
        yield from (Wait(seconds) for seconds in (1, 5, 20) if seconds < step.seconds)
    else:
        yield from _plainer(step)


def _plainer(part):
    """With one option less, at any depth."""
    for field in fields(part):
        value = getattr(part, field.name)
        if field.default is not MISSING and value != field.default:
            yield replace(part, **{field.name: field.default})
        if isinstance(value, tuple):
            for place, each in enumerate(value):
                yield replace(part, **{field.name: value[:place] + value[place + 1 :]})
                for plainer in _plainer(each) if is_dataclass(each) else ():
                    yield replace(part, **{field.name: (*value[:place], plainer, *value[place + 1 :])})


def _with_plainer_options(story):
    """Changes a job, or a limit, alike in every release that has it."""
    jobs = list(dict.fromkeys(job for step in story.steps if isinstance(step, Load) for job in step.jobs))
    for name in dict.fromkeys(job.name for job in jobs):
        yield _with_jobs(story, lambda job, name=name: None if job.name == name else job)
        for field in fields(Job)[1:]:
            plain = {field.name: field.default}
            yield _with_jobs(
                story, lambda job, name=name, plain=plain: replace(job, **plain) if job.name == name else job
            )
    for old in dict.fromkeys(gate for job in jobs if (gate := job.limit or job.debounce)):
        option = "limit" if isinstance(old, Limit) else "debounce"
        for new in _plainer(old):
            yield _with_jobs(
                story,
                lambda job, old=old, change={option: new}: (
                    replace(job, **change) if old in (job.limit, job.debounce) else job
                ),
            )


def _with_jobs(story, change):
    """Gives the story as it was, if a release would not load."""
    steps = []
    for step in story.steps:
        if isinstance(step, Load):
            step = replace(step, jobs=tuple(filter(None, map(change, step.jobs))))
            if not (step.jobs and all(map(_can_load, step.jobs))):
                return story
        steps.append(step)
    changed = replace(story, steps=tuple(steps))
    return changed if _is_possible(changed) else story


def _is_possible(story):
    """A scope is for all the keys of a release, or for none."""
    releases = [step.jobs for step in story.steps if isinstance(step, Load) and has_scope(step.jobs)]
    return all((per or "").startswith(TENANT) for jobs in releases for job in jobs for per in ways_to_keys(job))


def _can_load(job):
    limits_something = not job.limit or job.limit.places or job.limit.interval
    return limits_something and (job.once_per or not job.spare_line)
