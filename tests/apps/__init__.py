"""Apps that tests run under real supervisors. `Site.install` puts one in place."""
