"""The chaos run, in short, and on broken copies of the product."""

import pytest

from tests.proof import broken, chaos, chaos_report, plant


@pytest.mark.slow
@pytest.mark.long
def test_the_chaos_runs_app_breaks_no_promise_without_faults(tmp_path):
    findings, entries, _ = chaos.run(tmp_path, seconds=8, seed=1, pace=0)
    assert findings.violations == []
    assert {"task", "square", "fast", "scheduled"} <= {run.job for run in findings.runs}
    assert any(entry["what"] == "final" for entry in entries)


@pytest.mark.slow
@pytest.mark.exclusive
def test_a_short_chaos_run_breaks_no_promise(tmp_path):
    """It is a search: the seed fixes the faults but not their timing, so each run tries other interleavings."""
    findings, entries, _ = chaos.run(tmp_path, seconds=30, seed=1)
    assert findings.violations == []
    assert any(entry["what"] == "fault" for entry in entries)
    assert "</svg>" in chaos_report.picture(findings, entries)
    # In a short history one fault can cover a tenth of all places, so the full share is asked only of long runs.
    scores = plant.scores(entries)
    assert [score for score in scores if score.planted >= 100 and score.found < 0.85 * score.planted] == []
    assert [score for score in scores if score.planted >= 5 and score.found < 0.5 * score.planted] == []


@pytest.mark.parametrize("name", broken.BREAKAGES)
def test_each_breakage_still_fits_the_product(name):
    breakage = broken.BREAKAGES[name]
    assert compile(broken.broken_text(breakage), breakage.file, "exec")


def test_a_breakage_that_no_longer_fits_says_so():
    with pytest.raises(LookupError, match="0 times, and not once"):
        broken.broken_text(broken.BREAKAGES["1"]._replace(old="what no file has"))
