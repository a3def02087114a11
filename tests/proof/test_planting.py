"""The tool that plants violations gives the checker credit only for those that it reports."""

import pytest

from tests.proof import history_loops, plant, planting, plants_loops
from tests.proof.test_checker import run

TWICE = planting.Planter("twice", "done slot run again", plants_loops.slot_twice)


def loop_history(slots=20):
    runs = [entry for slot in range(slots) for entry in run(f"run {slot}", f"loop@{slot}", slot, slot + 0.5, pid=1)]
    return [{"what": "loop", "t": 0, "job": "loop", "every": 1}, *runs]


def test_each_plant_that_is_reported_counts_as_found():
    score = planting.score(planting.Source(loop_history()), TWICE)
    assert (score.planted, score.found, score.is_enough) == (19, 19, True)


def test_a_checker_that_misses_one_in_ten_is_not_good_enough(monkeypatch, capsys):
    check_slots = history_loops.check_slots

    def check_most_slots(runs, *rest):
        check_slots([each for each in runs if each.slot % 10], *rest)

    monkeypatch.setattr(history_loops, "check_slots", check_most_slots)
    score = planting.score(planting.Source(loop_history()), TWICE)
    assert (score.found, score.is_enough) == (17, False)
    plant.print_table([score])
    assert "17 of 19   89.5%  too few" in capsys.readouterr().out


def test_a_violation_of_another_kind_does_not_count():
    assert planting.score(planting.Source(loop_history()), TWICE._replace(kind="fork")).found == 0


def test_a_violation_that_the_history_already_had_does_not_count():
    source = planting.Source(loop_history() + run("again", "loop@3", 3.7, 3.8))
    idle = TWICE._replace(plant=lambda *_: [planting.Plant("loop@3 on a")])
    assert planting.score(source, idle).found == 0


def test_planting_leaves_the_history_as_it_was():
    entries = loop_history()
    plant.scores(entries)
    assert entries == loop_history()


@pytest.mark.parametrize("content", [None, "", "not JSON", '{"no": "entry"}'])
def test_a_file_that_is_no_history_is_refused(tmp_path, capsys, content):
    path = tmp_path / "marks.jsonl"
    if content is not None:
        path.write_text(content)
    with pytest.raises(SystemExit):
        plant.main([str(path)])
    assert "give the marks.jsonl of a chaos run" in capsys.readouterr().err
