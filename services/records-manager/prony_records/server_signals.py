"""The engines, gateways and workers in a server's readings, and the settings among them."""

from collections import defaultdict

import numpy as np

from prony_analysis.timeline import POOLS, Track
from prony_common.servers.kinds import DYNAMO, DYNAMO_WORKER, KINDS, Kind, kind_by_metrics
from prony_common.servers.settings import TITLES, Settings, Value, value_of
from prony_records.samples import Readings, accumulated
from prony_records.series import Floats
from prony_records.signals import (
    COUNTER,
    Members,
    added_up,
    grouped,
    highest_of_each,
    label_of,
    selected,
    signals_of,
    track_of,
)

ADDED_UP = ("waiting", "running", "paused", "in_flight", "known_workers", "models")
ENGINE_LABELS = ("engine", "dp_rank")
RANK_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")
POOL_LABELS = ("worker_type", "dynamo_component", "engine_type")
MODEL_LABELS = ("model_name", "model")
MOST_WORKERS = 256


def _combined(readings: Readings, signal: str, numbers: list[int]) -> Floats:
    """The ranks of one engine serve the same requests, so each repeats the engine's values."""
    is_counter = COUNTER.fullmatch(signal)
    if not is_counter:  # beside a gauge for each priority, SGLang gives their total
        numbers = [n for n in numbers if readings.series[n].labels.get("priority") == ""] or numbers
    columns = np.array([readings.column(number) for number in numbers])
    if is_counter:
        columns = np.array(list(map(accumulated, columns)))
    elif signal not in ADDED_UP:
        return np.asarray(np.fmax.reduce(columns))
    labels = [readings.series[number].labels for number in numbers]
    keys = [repr([pair for pair in each.items() if pair[0] not in RANK_LABELS]) for each in labels]
    return added_up(highest_of_each(columns, keys))


def _pool(readings: Readings, members: Members) -> str:
    """A Dynamo worker that does both parts also calls itself "decode", so only "prefill" proves two pools."""
    series = (readings.series[numbers[0]] for numbers in members.values())
    return next((pool for each in series if (pool := label_of(each, *POOL_LABELS)) in POOLS), "")


def _own_tracks(readings: Readings, key: str) -> list[Track]:
    kind = KINDS[key]
    groups = grouped(readings, kind.prefix, *(() if kind.gateway else ENGINE_LABELS))
    found = {engine: signals_of(readings, members, kind.signals, _combined) for engine, members in groups.items()}
    engines = {engine: signals for engine, signals in found.items() if signals}
    wrapper = {} if kind.gateway else grouped(readings, DYNAMO_WORKER.prefix)[""]
    tracks = []
    for engine, signals in engines.items():
        if kind is DYNAMO and {"running", "waiting"} <= signals.keys():
            signals["running"] = (signals["running"] - signals["waiting"]).clip(0)
        if len(engines) == 1:
            signals = signals_of(readings, wrapper, DYNAMO_WORKER.signals, _combined) | signals
        name = f"{readings.host} engine {engine}" if engine and len(engines) > 1 else readings.host
        track = track_of(name, key, readings, signals)
        if not kind.gateway:
            track.pool = _pool(readings, wrapper) or _pool(readings, groups[engine])
        tracks.append(track)
    return tracks


def _by_rank(readings: Readings, members: Members) -> dict[str, Members]:
    """Each data-parallel rank of a worker has its own batch and cache."""
    ranks: dict[str, Members] = defaultdict(lambda: defaultdict(list))
    for name, numbers in members.items():
        for number in numbers:
            rank = label_of(readings.series[number], "dp_rank")
            ranks[rank if rank.isdigit() and rank != "0" else ""][name].append(number)
    return ranks


def _worker_tracks(readings: Readings, key: str) -> list[Track]:
    kind = KINDS[key]
    workers = grouped(readings, kind.prefix, kind.worker_label) if kind.worker_label else {}
    workers.pop("", None)
    tracks = []
    for worker, own in list(workers.items())[:MOST_WORKERS]:
        name = worker.partition("://")[2].rpartition("@")[2] or f"worker {worker}"  # an address, without its login
        for rank, members in _by_rank(readings, own).items():
            if signals := signals_of(readings, members, kind.worker_signals, _combined):
                track = track_of(f"{name} rank {rank}" if rank else name, key, readings, signals)
                track.pool = _pool(readings, members)
                track.routed = True
                tracks.append(track)
    # A router has no series of the load on a worker until it has sent it a request.
    for signal in {"requests", "in_flight"} & {signal for track in tracks for signal in track.signals}:
        for track in (track for track in tracks if "healthy" in track.signals):
            track.signals.setdefault(signal, [0] * len(track.time_ns))
    return tracks


def _kind_of(readings: Readings) -> str | None:
    return kind_by_metrics({series.name for series in readings.series})


def server_tracks(readings: Readings) -> list[Track]:
    key = _kind_of(readings)
    return [*_own_tracks(readings, key), *_worker_tracks(readings, key)] if key else []


def _setting(readings: Readings, members: Members, name: str, choice: str) -> Value | None:
    selector, _, label = choice.partition("@")
    numbers = selected(readings, members, selector)
    if label:
        values = {value_of(name, readings.series[number].labels.get(label)) for number in numbers}
    else:
        values = {value_of(name, float(readings.column(number)[-1])) for number in numbers}
    values.discard(None)
    return values.pop() if len(values) == 1 else None  # a frontend with several models has a value for each


def _settings_in_metrics(readings: Readings, kind: Kind) -> Settings:
    members = grouped(readings, kind.prefix)[""]
    found = {name: _setting(readings, members, name, choice) for name, choice in kind.settings.items()}
    settings = {name: value for name, value in found.items() if value is not None}
    blocks, block_tokens = settings.get("kv_blocks"), settings.get("kv_block_tokens")
    if isinstance(blocks, int) and isinstance(block_tokens, int):
        settings.setdefault("kv_cache_tokens", blocks * block_tokens)
    models = {label_of(readings.series[n], *MODEL_LABELS) for numbers in members.values() for n in numbers} - {""}
    if len({model.lower() for model in models}) == 1 and not (kind.gateway and kind is not DYNAMO):
        settings["model"] = value_of("model", min(models)) or ""
    return settings


def server_settings(readings: Readings, tracks: list[Track]) -> Settings:
    """From its metrics and its other routes. Empty if its kind is not known."""
    settings: Settings = {}
    if key := _kind_of(readings):
        settings = {"kind": key} | _settings_in_metrics(readings, KINDS[key])
    if workers := sum(track.routed for track in tracks):
        settings["workers"] = workers
    settings |= readings.settings
    return {"url": readings.url} | {name: settings[name] for name in TITLES if name in settings} if settings else {}
