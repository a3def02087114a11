def declare(celery_app, name, function=None, **options):
    """Declares a task from a lambda, which Celery's own decorator refuses. With none, the task does nothing."""

    def run(*args, **kwargs):
        return function and function(*args, **kwargs)

    return celery_app.task(run, name=name, lazy=False, shared=False, **options)
