from celery import Celery, shared_task
from django.contrib.auth.models import User

from tests.lab.probe import mark

celery_app = Celery("shop", broker="memory://")
celery_app.config_from_object("django.conf:settings", namespace="CELERY")
celery_app.autodiscover_tasks()


@shared_task(name="greet")
def greet(name, how="hello"):
    mark("greeted", name=name, how=how, is_known=User.objects.filter(username=name).exists())
