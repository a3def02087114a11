"""Modules of the Django projects that the tests start. `Project.install` and `Project.call` use them."""
