"""Finds the runs in the files and folders that were given."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from prony_analysis.importing import bench_serve, guidellm, inference_perf
from prony_analysis.importing.documents import AS_WRITTEN, YAML, NotAResult, documents, suffix_of
from prony_analysis.importing.results import Result, part
from prony_analysis.runs import STANDARD_SUMMARY
from prony_common.errors import PronyError

MOST_RUNS = 2000
SUFFIXES = (".json", ".jsonl", *YAML)
NO_NEED = "Prony's and AIPerf's results need no import: compare, explain and report read their folder as it is."
# Files that are easily taken for results, by a key of theirs.
LOOKALIKES = {
    "input_config": NO_NEED,
    "tput_per_gpu": "It holds InferenceX's figures for each GPU. Give the benchmark's own file, which they came from.",
    "load_summary": "Give inference-perf's files that end in _lifecycle_metrics.json, or their folder.",
    "benchmarks": "guidellm's reports are read from version 0.2 on, and must hold a benchmark.",
}


def _results_in(path: Path, document: Any) -> Iterator[Result]:
    found = part(document)
    if bench_serve.is_result(found):
        yield bench_serve.read(found)
    elif guidellm.is_report(found):
        yield from guidellm.read(found)
    elif inference_perf.is_summary(found):
        yield inference_perf.read_summary(found)
    elif inference_perf.is_requests(document):
        yield inference_perf.read_requests(document)
    elif isinstance(document, list) and document and all(bench_serve.is_result(part(each)) for each in document):
        for number, each in enumerate(document, start=1):
            result = bench_serve.read(each)
            result.place = f"item {number}"
            yield result
    else:
        keys = part(document[0]) if isinstance(document, list) and document else found
        raise NotAResult(path, next((fix for key, fix in LOOKALIKES.items() if key in keys), ""))


def _check_count(results: list[Any]) -> None:
    if len(results) > MOST_RUNS:
        raise PronyError(f"That is over {MOST_RUNS:,} runs.", "Import them in parts, each into a folder of its own.")


def _read_file(path: Path) -> list[Result]:
    found: list[tuple[int, Result]] = []
    for line, document in documents(path):
        try:
            for result in _results_in(path, document):
                found.append((line, result))
                _check_count(found)
        except NotAResult:
            if not found:
                raise
            raise PronyError(
                f"Line {line:,} of {path} is not a run's result.", "Remove it to import the others."
            ) from None
        except (msgspec.ValidationError, UnicodeError) as error:
            where = f"Line {line:,} of {path}" if found else str(path)
            raise PronyError(f"{where} is damaged: {error}.", AS_WRITTEN) from None
    if not found:
        raise NotAResult(path, "It is empty.")
    for line, result in found:
        result.files = [path]
        if found[0][0] != found[-1][0]:
            result.place = f"line {line} {result.place}".strip()
    return [result for _, result in found]


def _read_folder(folder: Path, note: Callable[[str], None]) -> list[Result]:
    try:
        paths = sorted(path for path in folder.iterdir() if path.name[0] != "." and path.is_file())
    except OSError as error:
        raise PronyError(f"Cannot read {folder}: {error.strerror}.", "Check the path.") from None
    # guidellm may save one report in both forms.
    as_json = {path.stem for path in paths if path.suffix == ".json"}
    results = []
    passed_over = []
    for path in (each for each in paths if suffix_of(each) in SUFFIXES):
        try:
            results += [] if path.suffix in YAML and path.stem in as_json else _read_file(path)
        except NotAResult:
            passed_over += [] if path.name.endswith("config.yaml") else [path.name]
        _check_count(results)
    if not results:
        fix = NO_NEED if (folder / STANDARD_SUMMARY).exists() else "Give the files, or the folder that they are in."
        raise PronyError(f"{folder} holds no result of another tool.", fix)
    if passed_over:
        more = f" and {len(passed_over) - 5:,} more" if passed_over[5:] else ""
        note(f"Passed over in {folder}, as no results: {', '.join(passed_over[:5])}{more}.")
    return results


def _configure(results: list[Result], path: Path, note: Callable[[str], None]) -> None:
    if not path.is_file():
        return
    with suppress(PronyError):
        [(_, config)] = documents(path)
        if inference_perf.is_config(config):
            for result in results:
                inference_perf.configure(result, config, path)
            return
    note(f"{path} is not inference-perf's config, so the model and the data are not known.")


def _with_reports_joined(results: list[Result], note: Callable[[str], None]) -> list[Result]:
    """inference-perf's files belong together if they share a folder and a prefix."""
    groups: dict[object, list[Result]] = defaultdict(list)
    for number, result in enumerate(results):
        path = result.files[0]
        named = result.tool == inference_perf.TOOL and not result.place and inference_perf.FILE_NAME.match(path.name)
        groups[path.with_name(f"{named['prefix']}config.yaml") if named else number].append(result)
    runs = []
    for config, own in groups.items():
        if isinstance(config, Path):
            own = inference_perf.joined(own)
            _configure(own, config, note)
        runs += own
    return runs


def read_results(paths: list[Path], note: Callable[[str], None]) -> list[Result]:
    results = []
    seen: set[Path] = set()
    for path in dict.fromkeys(paths):
        found = _read_folder(path, note) if path.is_dir() else _read_file(path)
        results += [result for result in found if result.files[0].resolve() not in seen]
        seen |= {result.files[0].resolve() for result in found}
        _check_count(results)
    return _with_reports_joined(results, note)
