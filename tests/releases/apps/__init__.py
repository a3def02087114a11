"""Apps that the tests of this folder run. `Site.install` puts one in place."""
