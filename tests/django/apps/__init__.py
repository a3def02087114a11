"""Parts of Django projects. `Project.append` adds one to a file of a project."""
