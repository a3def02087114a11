import os

import django
from background import app  # noqa: F401
from django.utils.module_loading import autodiscover_modules

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")  # as in your manage.py
django.setup()
autodiscover_modules("jobs")
