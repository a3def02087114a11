"""The chaos run, in short, and on broken copies of the product."""

import pytest

from tests.proof import broken, chaos, chaos_report, plant


@pytest.mark.long
@pytest.mark.exclusive
def test_a_short_chaos_run_breaks_no_promise(tmp_path):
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
