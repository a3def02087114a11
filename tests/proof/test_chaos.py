"""The chaos run, in short."""

from tests.proof import chaos, chaos_report


def test_a_short_chaos_run_breaks_no_promise(tmp_path):
    findings, entries, _ = chaos.run(tmp_path, seconds=30, seed=1)
    assert findings.violations == []
    assert any(entry["what"] == "fault" for entry in entries)
    assert "</svg>" in chaos_report.picture(findings, entries)
