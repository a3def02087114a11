"""The permissions for the web view. Django keeps permissions by model, so this one exists to own them."""

# mypy: disable-error-code="import-untyped"

from typing import Any

from django.db import models


class _NoRows(models.Manager):  # type: ignore[misc]
    def get_queryset(self) -> Any:
        return super().get_queryset().none()  # `dumpdata` reads every model, and this one has no table


class WebView(models.Model):  # type: ignore[misc]
    id = models.IntegerField(primary_key=True)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ()
        permissions = (
            ("view_jobs", "Can see jobs, runs, failures and schedules"),
            ("control_jobs", "Can pause, trigger, replay, cancel and delete"),
        )
