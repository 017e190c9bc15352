"""The dashboard's index."""

from functools import partial

from prony_analysis.targets import parse_metric
from prony_results.dashboard.discovery import folder_locations
from prony_results.dashboard.folders import Folder
from prony_results.dashboard.history import history_of
from prony_results.dashboard.index import Index
from prony_results.dashboard.rankings import leaderboard
from support.histories import store_day


def steps_to_rank(root, runs):
    """Counted by SQLite, so the machine's load does not matter."""
    for number in range(runs):
        store_day(root / str(number), number, count=2)
    index, steps, figure = Index(root, partial(folder_locations, root)), [], parse_metric("ttft.p99", "metric")
    index.scan()
    index._database.set_progress_handler(lambda: steps.append(1), 10)
    assert (
        leaderboard(index, "", figure, 5, 10, 0).items[0].runs == history_of(index, "", figure, False, 5).total == runs
    )
    return len(steps)


def test_ranking_grows_with_the_runs_and_no_faster(tmp_path):
    assert steps_to_rank(tmp_path / "many", 120) < 4 * steps_to_rank(tmp_path / "few", 40)


def test_a_wide_folder_is_classed_once_and_not_for_each_folder_in_it(tmp_path, monkeypatch):
    for number in range(50):
        (tmp_path / str(number)).mkdir()
    asked = []
    monkeypatch.setattr(Folder, "is_series", property(lambda folder: asked.append(folder.path)))
    list(folder_locations(tmp_path))
    assert asked.count(str(tmp_path)) == 1


def test_the_first_request_after_a_pause_waits_for_a_slow_scan(tmp_path, monkeypatch):
    now = 0

    def slowly():
        nonlocal now
        now += 1
        yield from folder_locations(tmp_path)

    monkeypatch.setattr("prony_results.dashboard.index.monotonic", lambda: now)
    monkeypatch.setattr("threading.Thread.start", lambda _: None)
    index = Index(tmp_path, slowly)
    index.scan()
    store_day(tmp_path / "new", 1)
    found = []
    for pause in (11, 60):
        now += pause
        index.freshen()
        found.append(len(index.jobs("SELECT number FROM jobs", {})))
    assert found == [0, 1]
