"""What Django's lazy text, Sentry's Django integration and systemd need from us."""

from tests.django.project import Project


def test_lazy_text_is_sent_sentry_gets_the_jobs_name_and_a_unit_names_the_settings(offline):
    project = Project(offline, "db.sqlite3").follow_the_manual()
    project.append("accounts/jobs.py", "lazy_text")
    project.shell(
        """
        import sentry_sdk
        from django.utils import translation
        from actors.testing import Sandbox

        class ToMarks(sentry_sdk.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    mark("event", transaction=event["transaction"])

        sentry_sdk.init("http://key@127.0.0.1/1", transport=ToMarks)
        with Sandbox(app) as sandbox:
            with translation.override("de"):
                mail.send(translation.gettext_lazy("Yes"), {"a": translation.gettext_lazy("No")})
            sandbox.drain()
        """
    )
    assert offline.marks("mail")[0]["given"] == ["Ja", {"a": "Nein"}]
    assert [each["transaction"] for each in offline.marks("event")] == ["mail"]
    assert "DJANGO_SETTINGS_MODULE=settings" in project.ok("perennial", "unit")
