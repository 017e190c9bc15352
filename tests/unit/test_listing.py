"""How results are found, addressed and listed."""

import json
import os
import random
import shlex
import shutil
import time
from datetime import UTC, datetime
from functools import partial

import msgspec
import pytest
from fastapi import HTTPException

from prony_analysis.tuning import Candidate, Tuning
from prony_analysis.tuning_outcome import conclude
from prony_common.errors import PronyError
from prony_common.live import Live, hold, write_live
from prony_common.ordering import natural_key
from prony_common.outcomes import outcome_of_exit
from prony_results.dashboard import profiles_api
from prony_results.dashboard.access import Access
from prony_results.dashboard.discovery import folder_locations
from prony_results.dashboard.index import Index
from prony_results.dashboard.listing import JobQuery, list_jobs, list_problems, totals
from prony_results.dashboard.shelf import Shelf
from prony_scheduler import artifacts
from support.fixtures import DATA, output_of
from support.stored import ORIGIN_NS, store_run

SUMMARY = "profile_export_aiperf.json"
IDS = random.Random(1)


def run(folder, **more):
    return store_run(folder, count=5, **{"benchmark_id": IDS.randbytes(6).hex()} | more)


def series(folder, *points, **state):
    for point in points:
        run(folder / point)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "series_state.json").write_text(json.dumps({"finished": True, "entries": points} | state))
    return folder


def indexed(root):
    index = Index(root, partial(folder_locations, root))
    index.scan()
    return index


def listed(index, **asked):
    return list_jobs(index, "", JobQuery(**{"sort": "name", "order": "asc"} | asked)).items


def names(index, **asked):
    return [job.name for job in listed(index, **asked)]


def move_aside(folder):
    artifacts.move_aside(folder, [path.name for path in folder.iterdir() if path.name != "earlier"], lambda _: None)


def in_progress(folder):
    (work := folder / ".run").mkdir(parents=True)
    write_live(work / "live.json", Live(started=datetime.now(UTC), run="ab" * 6))
    (work / "run.json").write_text('{"bus": null}')
    return work


def test_a_miss_and_many_errors_have_a_state_a_filter_and_a_count(tmp_path):
    run(tmp_path / "fine", verdict="valid")
    run(tmp_path / "errors", verdict="valid", ledger={"succeeded": 28, "failed": 72})
    run(tmp_path / "few", verdict="valid", ledger={"succeeded": 99, "failed": 1})
    run(tmp_path / "slow", verdict="valid", outcome=msgspec.to_builtins(outcome_of_exit(3, "Missed ttft<1ms.")))
    index = indexed(tmp_path)
    shown = {job.name: (job.state, job.failed_share, job.too_many_errors) for job in listed(index)}
    assert shown == {
        "errors": ("Missed", 0.72, True),
        "few": ("Completed", 0.01, False),
        "fine": ("Completed", 0, False),
        "slow": ("Missed", None, False),
    }
    page = list_jobs(index, "", JobQuery(state=["Missed"]))
    assert (page.total, page.states, page.phases) == (2, {"Completed": 2, "Missed": 2}, {"Completed": 4})
    assert names(index, state=["Completed"]) == ["few", "fine"]
    assert names(index, errors=True) == ["errors", "few"]
    counted = totals(index, "")
    assert (counted.valid_runs, counted.judged_runs, counted.states) == (2, 4, page.states)


@pytest.mark.parametrize(
    ("loads", "words"),
    [
        ([2, 8], "concurrency 2, then concurrency 8"),
        ([1, 2, 4, 8, 16], "concurrency 1, then concurrency 2, then concurrency 4, then 2 more"),
    ],
)
def test_a_run_of_several_phases_is_labelled_with_each(tmp_path, loads, words):
    phases = [{"kind": "warmup", "concurrency": 99}, *({"type": "concurrency", "concurrency": each} for each in loads)]
    run(tmp_path / "steps", input_config={"phases": phases})
    assert [job.load for job in listed(indexed(tmp_path))] == [words]


def test_a_suspended_run_is_silent_since_its_last_word(tmp_path):
    work = in_progress(tmp_path / "soak")
    descriptor = hold(work)
    index = indexed(tmp_path)
    for written, state in ((int(time.time()) + 600, "Running"), (1_700_000_000, "Silent")):
        os.utime(work / "live.json", (written, written))
        [job] = listed(index, state=["Running"])
        assert (job.phase, job.state, job.read_at.timestamp()) == ("Running", state, written)
    os.close(descriptor)


def test_a_killed_run_names_a_command_for_where_it_is_now(tmp_path):
    folder = tmp_path / "it's mine"
    work = in_progress(folder)
    assert "left no log" in listed(indexed(tmp_path))[0].error
    (work / "jetstream").mkdir()
    move_aside(folder)
    run(folder)
    index = indexed(tmp_path)
    [killed] = listed(index, state=["Failed"])
    [aside] = folder.glob("earlier/*")
    assert shlex.split(killed.error.partition(": ")[2]) == ["prony", "recover", str(aside)]
    shutil.rmtree(aside / ".run")
    run(aside, benchmark_id=killed.id)  # as if it was recovered
    index.scan()
    assert index.find(killed.id, "").job.figures["requests"] == 5


def test_a_damaged_run_is_told_from_a_deleted_one(tmp_path):
    summary = run(tmp_path / "a") / SUMMARY
    whole = summary.read_text()
    index = indexed(tmp_path)
    [job] = listed(index)
    shelf = Shelf(index, Access("token"), lambda _: None)

    def refusal(scope=""):
        index.scan()
        with pytest.raises(HTTPException) as caught:
            shelf.entry_of(job.id, scope)
        return f"{caught.value.status_code} {caught.value.detail}"

    summary.write_text(whole[:50])
    assert refusal().startswith(f"409 This job can no longer be read. a/{SUMMARY} is damaged")
    assert refusal("another-namespace").startswith("404")
    summary.unlink()
    assert f"It has no {SUMMARY}" in refusal()
    summary.write_text(whole)
    index.scan()
    assert shelf.entry_of(job.id, "").job.figures == job.figures
    shutil.rmtree(summary.parent)
    assert refusal().startswith("404 There is no such job")


def test_unreadable_folders_are_counted_once_each(tmp_path):
    series(tmp_path / "sweep", "a", "b", "c")
    for folder in (tmp_path / "sweep/a", tmp_path / "sweep/b", run(tmp_path / "run-16"), run(tmp_path / "run-2")):
        (folder / SUMMARY).write_text("{")
    page = list_problems(indexed(tmp_path), "", 2, 0)
    assert ([each.folder for each in page.items], page.total, page.folders) == (["run-2", "run-16"], 4, 3)


@pytest.mark.parametrize(("on_clock", "offset"), [("2023-11-15T03:43:20", "+0530"), ("2023-11-14T14:13:20", "-0800")])
def test_a_run_from_another_zone_has_its_true_time(tmp_path, on_clock, offset):
    run(tmp_path / "by its records", start_time=on_clock)
    (run(tmp_path / "by its offset", start_time=on_clock, utc_offset=offset) / "profile_export.jsonl").unlink()
    records = run(tmp_path / "after a warm-up", start_time=on_clock, end_time=on_clock) / "profile_export.jsonl"
    warm_up = {"metadata": {"request_start_ns": ORIGIN_NS - 1200 * 10**9, "benchmark_phase": "warmup"}}
    records.write_text(f"{json.dumps(warm_up)}\n{records.read_text()}")
    assert [job.started.timestamp() for job in listed(indexed(tmp_path))] == [ORIGIN_NS / 1e9] * 3


@pytest.mark.parametrize("state", [{}, {"id": "cd" * 6}])
def test_a_sweeps_addresses_follow_it_when_another_takes_its_folder(tmp_path, state):
    folder = series(tmp_path / "curve", "concurrency_1", "concurrency_2", **state)
    index = indexed(tmp_path)
    before = listed(index, children=True)
    move_aside(folder)
    series(folder, "concurrency_1", "concurrency_2")
    index.scan()
    for each in (index, indexed(tmp_path)):
        assert len(listed(each, children=True)) == 6
        for job in before:
            assert each.find(job.id, "").job == msgspec.structs.replace(job, moved_aside=True)


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
@pytest.mark.parametrize("name", ["a", "z"])
def test_a_copy_never_takes_the_address_of_its_original(tmp_path, name, copy):
    run(tmp_path / "m/run")
    series(tmp_path / "m/set", "profile_runs/run_0001", "profile_runs/run_0002")
    originals = {job.id: job.name for job in listed(indexed(tmp_path), children=True)}
    time.sleep(0.02)  # file times are coarse
    shutil.copytree(tmp_path / "m", tmp_path / name, copy_function=copy)
    index = indexed(tmp_path)
    assert {id: index.find(id, "").job.name for id in originals} == originals
    [copied] = [job for job in listed(index) if job.name == f"{name}/set"]
    children = [(each.job.name[0], each.job.repeats_of) for each in index.children(copied)]
    assert children == [(name, copied.id)] * 2
    copies = {job.id: job.name for job in listed(index) if job.id not in originals}
    shutil.rmtree(tmp_path / "m")
    index = indexed(tmp_path)
    assert {id: index.find(id, "").job.name for id in copies} == copies


def test_runs_under_logs_and_phases_are_listed_but_a_runs_own_phases_are_not(tmp_path):
    for path in ("logs/a", "phases", "team/phases/b", "team/logs", "whole", "whole/phases/first"):
        run(tmp_path / path)
    assert names(indexed(tmp_path)) == ["logs/a", "phases", "team/logs", "team/phases/b", "whole"]


def test_words_find_what_they_say(tmp_path):
    for name, concurrency in (("a", 4), ("b", 40), ("c", 64), ("run-4", 8), ("old/run", 1), ("run", 2), ("run-40", 2)):
        run(tmp_path / name, concurrency=concurrency, benchmark_id=f"4444{concurrency:04}{len(name):04}")
    index = indexed(tmp_path)
    for words in ("concurrency 4", "Concurrency=4", " m  concurrency   4 "):
        assert names(index, q=words) == ["a"]
    assert names(index, q="4") == ["a", "run-4"]
    assert names(index, q="44440064") == ["c"]
    assert names(index, q="RUN", sort="match", order="desc")[:2] == ["run", "old/run"]
    assert names(index, q="run-4", sort="match", order="desc") == ["run-4", "run-40"]


def test_names_sort_by_the_numbers_in_them(tmp_path):
    ordered = ["1", "2", "4", "16", "rate_0.25", "rate_0.5", "rate_2/a", "Rate_2.5/a", "rate_10"]
    for name in ordered:
        run(tmp_path / name)
    assert names(indexed(tmp_path)) == ordered
    dice = random.Random(2)
    numbers = sorted({dice.randrange(10 ** dice.randrange(1, 12)) for _ in range(300)})
    assert sorted(numbers, key=lambda number: natural_key(f"gpu-{number}-x")) == numbers
    addresses = ["10.0.1.9:80", "10.0.1.10:80", "10.0.2.1:80", "10.0.10.1:80", "10.2.0.1:80", "10.10.0.1:80"]
    assert sorted(set(addresses), key=natural_key) == addresses


def test_repeats_are_told_as_sets(tmp_path):
    series(tmp_path / "alone", "profile_runs/run_0001")
    run(tmp_path / "alone/profile_runs/run_0002", slowness=2)
    points = [f"profile_runs/trial_000{trial}/concurrency_{load}" for load in (1, 2) for trial in (1, 2)]
    series(tmp_path / "curve", *points)
    series(tmp_path / "once", "concurrency_1", "concurrency_2")
    index = indexed(tmp_path)
    alone, curve, once = listed(index)
    repeats = [each.job for each in index.children(alone)]
    assert {alone.repeats_of, *(job.repeats_of for job in repeats)} == {alone.id}
    assert alone.figures["requests_per_second"] == sum(job.figures["requests_per_second"] for job in repeats) / 2
    sets = {(each.job.name[-1], each.job.repeats_of) for each in index.children(curve)}
    assert len(sets) == len({id for _, id in sets} - {"", curve.id}) == 2
    assert {curve.repeats_of, *(each.job.repeats_of for each in index.children(once))} == {""}
    assert totals(index, "").requests == 8 * 5


def tuning_in(folder, fingerprint, first_search_at):
    settings = [Candidate(values={"n": n}, folder=f"n_{n}", command="", status="missed") for n in "12"]
    tuning = Tuning(over="concurrency", targets=[], varied={"n": ["1", "2"]}, settings=settings)
    tuning.fingerprint = fingerprint
    conclude(tuning)
    for below in ("n_1", "n_2", f"earlier/{first_search_at}-000000-abcd/n_1"):
        (series(folder / below, "search_iter_0000", "search_iter_0001") / "server.log").touch()
    (folder / "logs").mkdir()
    (folder / "tuning.json").write_bytes(msgspec.json.encode(tuning))
    return tuning


def test_a_tuning_is_one_job_with_its_searches(tmp_path):
    tuning = tuning_in(tmp_path / "tune", "one", 20000101)
    index = indexed(tmp_path)
    [job] = listed(index)
    assert (job.kind, job.state, job.runs, job.outcome.answer.text) == ("tuning", "Missed", 6, tuning.sentence)
    searches = [each.job for each in index.children(job)]
    assert sorted((each.name, each.kind) for each in searches) == [("tune/n_1", "search"), ("tune/n_2", "search")]
    assert len(index.children(searches[0])) == 2
    descriptor = hold(tmp_path / "tune/logs")
    index.scan()
    [running] = listed(index)
    os.close(descriptor)
    assert (running.id, running.phase, running.outcome, bool(running.read_at)) == (job.id, "Running", None, True)
    move_aside(tmp_path / "tune")
    tuning_in(tmp_path / "tune", "another", 29990101)
    index.scan()
    assert {(each.id == job.id, each.moved_aside, each.runs) for each in listed(index)} == {
        (True, True, 6),
        (False, False, 6),
    }


def test_a_damaged_tuning_still_shows_its_searches_and_another_tools_file_nothing(tmp_path):
    tuning_in(tmp_path / "tune", "", 20000101)
    (tmp_path / "tune/tuning.json").write_text("{")
    (tmp_path / "tuning.json").write_text('{"BLOCK_SIZE": 64}')
    index = indexed(tmp_path)
    assert names(index) == ["tune/n_1", "tune/n_1", "tune/n_2"]
    assert [each.folder for each in list_problems(index, "", 9, 0).items] == ["tune"]


def test_models_are_known_but_are_no_jobs_and_nor_is_a_prediction(tmp_path):
    series(tmp_path / "fit", "01_alone")
    for path in ("fit/server_model.json", "h100.json"):
        (tmp_path / path).write_text('{\n  "prony_model_version": 1}')
    (tmp_path / "other.json").write_text("{}")
    (tmp_path / "guess.json").write_text('{"predicted": true, "request_count": {"avg": 5}}')
    (tmp_path / "guess.csv").touch()
    index = indexed(tmp_path)
    assert index.saved_models("") == {name: tmp_path / name for name in ("fit/server_model.json", "h100.json")}
    assert names(index) == names(index, has_model=True) == ["fit"]


def test_the_list_of_profiles_reads_only_the_files_that_have_changed(tmp_path, monkeypatch):
    for name in ("a", "b"):
        output_of("ncu import", DATA / "ncu" / "raw.csv", "--artifact-dir", tmp_path / name)
    index = indexed(tmp_path)
    assert [each.profile.complete for each in profiles_api.profiles_in_folders(index)] == [True, True]
    read = []
    read_json = profiles_api.read_json
    monkeypatch.setattr(profiles_api, "read_json", lambda path, kind: read.append(path) or read_json(path, kind))
    damaged = tmp_path / "b" / "profile.json"
    damaged.write_text(damaged.read_text()[:300])
    assert [each.profile.complete for each in profiles_api.profiles_in_folders(index)] == [True, False]
    assert read == [damaged]


def test_recover_names_the_run_that_a_later_one_moved(tmp_path):
    moved = tmp_path / "my runs" / "earlier" / "20270101-000000-abcd"
    (moved / artifacts.UNFINISHED_FILE).parent.mkdir(parents=True)
    (moved / artifacts.UNFINISHED_FILE).write_text("{}")
    with pytest.raises(PronyError) as refusal:
        artifacts.read_unfinished(tmp_path / "my runs")
    assert refusal.value.fix == f"Run: prony recover '{moved}'"
