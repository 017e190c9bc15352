"""An index of the jobs, in SQLite and in memory. The folders are the truth: it is built from them at every start."""

import os
import re
import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec
import structlog

from prony_analysis.targets import PERCENTILES
from prony_common.catalogue import METRICS
from prony_common.errors import printable
from prony_common.live import ACTIVE
from prony_common.ordering import natural_key
from prony_results.dashboard.found import Damage, Found, KernelProfile, Location, SavedModel, short_id
from prony_results.dashboard.jobs import KEY_FIGURES, Entry, Job, as_of_now, measurement_of, state_of
from prony_results.dashboard.search_terms import terms_of, text_of

STATISTICS = ("avg", "min", "max", *PERCENTILES)
METRIC_NUMBERS = {tag: number for number, tag in enumerate(METRICS)}
FIELDS = (
    "id",
    "kind",
    "namespace",
    "name",
    "phase",
    "parent",
    "model",
    "endpoint",
    "workload",
    "workload_id",
    "verdict",
    "state",
    "failed_share",
    "too_many_errors",
    "repeats_of",
    "is_superseded",
    "has_model",
    "schedule",
)
DERIVED: dict[str, Callable[[Job], object]] = {
    "started": lambda job: job.started.timestamp(),
    "status": lambda job: job.outcome.status if job.outcome else "",
    "baseline": lambda job: job.comparison.run if job.comparison else "",
    "measurement": measurement_of,
    "text": text_of,
    "terms": terms_of,
    "name_key": lambda job: natural_key(job.name),
    "namespace_key": lambda job: natural_key(job.namespace),
    "model_key": lambda job: natural_key(job.model),
}
SCHEMA = f"""
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY, location, alias, {", ".join([*FIELDS, *DERIVED, *KEY_FIGURES])}
    );
    CREATE TABLE details (number INTEGER PRIMARY KEY, job, folder, summary_name, live, settings);
    -- Without its type, number could not be looked up in a join.
    CREATE TABLE figures (metric, number INTEGER, {", ".join(STATISTICS)}, PRIMARY KEY (metric, number)) WITHOUT ROWID;
    CREATE TABLE others (location, namespace, name, damage, profile, server_model);
    -- The jobs that a damaged location held before.
    CREATE TABLE lost (id PRIMARY KEY, namespace, location);
    CREATE UNIQUE INDEX by_id ON jobs (id);
    CREATE INDEX by_alias ON jobs (alias);
    CREATE INDEX by_location ON jobs (location);
    CREATE INDEX by_start ON jobs (started);
    CREATE INDEX by_state ON jobs (state, phase, parent, namespace);
    CREATE INDEX by_measurement ON jobs (measurement);
    CREATE INDEX by_workload ON jobs (workload_id);
    CREATE INDEX by_parent ON jobs (parent) WHERE parent != '';
    CREATE INDEX by_repeats ON jobs (repeats_of) WHERE repeats_of != '';
    CREATE INDEX by_schedule ON jobs (schedule) WHERE schedule != '';
    CREATE INDEX by_baseline ON jobs (baseline) WHERE baseline != '';
    CREATE INDEX others_by_location ON others (location);
"""
VISIBLE = "(:scope = '' OR namespace = :scope)"
ID = re.compile("[0-9a-f]{12}")
QUICK_S = 0.05
REST = 10
PAUSE_S = 15


def _path(stored: bytes | None) -> Path | None:
    return Path(os.fsdecode(stored)) if stored else None


class Index:
    """The folders are looked at only when someone asks, and for at most a tenth of the time, so that a dashboard
    that is left open takes little from a benchmark on the same machine."""

    def __init__(self, root: Path, locations: Callable[[], Iterator[Location]]) -> None:
        self.root = root
        self._locations = locations
        self._database = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._database.executescript(SCHEMA)
        self.steady = threading.RLock()
        self._scanning = threading.Lock()
        self._stamps: dict[str, Hashable] = {}
        self._scanned_at = -1e9
        self._scan_s = 0.0

    def without_root(self, text: str) -> str:
        return printable(text.replace(f"{self.root}/", ""))

    def rows(self, query: str, given: Mapping[str, Any]) -> list[Any]:
        with self.steady:
            return self._database.execute(query, given).fetchall()

    def _insert(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            self._database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def _is_free(self, id: str) -> bool:
        return bool(ID.fullmatch(id)) and not self.rows("SELECT 1 FROM jobs WHERE id = :id", {"id": id})

    def _address(self, location: bytes, entries: list[Entry]) -> Iterator[tuple[Entry, str]]:
        """Each entry with an alias, which comes from its name too. That is the id of a copy, and of a run that has no
        id of its own. It still finds the copy when the original is gone."""
        changed: dict[str, str] = {}
        for entry in entries:  # a parent is before its children
            job = entry.job
            own = job.id
            alias = short_id(job.namespace, job.name, entry.summary_name, own)
            if not self._is_free(own):
                job.id = alias if self._is_free(alias) else short_id(location, alias)
                changed.setdefault(own, job.id)
            if job.repeats_of and job.repeats_of in changed:
                job.repeats_of = changed[job.repeats_of]
            elif job.repeats_of and job.parent in changed:
                job.repeats_of = short_id(changed[job.parent], job.repeats_of)
            job.parent = changed.get(job.parent, job.parent) if job.parent else ""
            yield entry, alias

    def _add(self, location: bytes, entry: Entry, alias: str) -> None:
        job = entry.job
        job.state = state_of(job)
        [(number,)] = self.rows("SELECT coalesce(max(number), 0) + 1 FROM jobs", {})
        fields = (getattr(job, key) for key in FIELDS)
        derived = (derive(job) for derive in DERIVED.values())
        self._insert("jobs", [(number, location, alias, *fields, *derived, *map(job.figures.get, KEY_FIGURES))])
        paths = (each and os.fsencode(each) for each in (entry.folder, entry.summary_name, entry.live))
        self._insert("details", [(number, msgspec.json.encode(job), *paths, msgspec.json.encode(entry.settings))])
        measured = [
            (
                METRIC_NUMBERS[tag],
                number,
                *(float(each) if isinstance(each, (int, float)) else None for each in map(own.get, STATISTICS)),
            )
            for tag, own in entry.summary.items()
            if tag in METRIC_NUMBERS and own
        ]
        self._insert("figures", measured)

    def _drop(self, name: str) -> None:
        location = {"location": os.fsencode(name)}
        numbers = "SELECT number FROM jobs WHERE location = :location"
        if self._stamps.pop(name, self) is not self:
            self.rows("REPLACE INTO lost SELECT id, namespace, location FROM jobs WHERE location = :location", location)
            metrics = ", ".join(map(str, METRIC_NUMBERS.values()))
            self.rows(f"DELETE FROM figures WHERE metric IN ({metrics}) AND number IN ({numbers})", location)
            self.rows(f"DELETE FROM details WHERE number IN ({numbers})", location)
            for table in ("jobs", "others"):
                self.rows(f"DELETE FROM {table} WHERE location = :location", location)

    def _read(self, location: Location) -> list[Found]:
        try:
            return list(location.read())
        except Exception as error:  # a folder can hold anything, and must not hide the others
            structlog.get_logger().debug("cannot read", location=printable(location.name), exc_info=True)
            return [Damage(f"It cannot be read: {getattr(error, 'strerror', None) or repr(error)[:300]}.")]

    def _keep(self, location: Location, found: list[Found]) -> None:
        key = os.fsencode(location.name)
        name = printable(location.name)
        for entry, alias in self._address(key, [each for each in found if isinstance(each, Entry)]):
            self._add(key, entry, alias)
        others: list[tuple[str, str | None, bytes | None, bytes | None]] = []
        for each in found:
            if isinstance(each, Damage):
                others.append((name or ".", self.without_root(each.message)[:1000], None, None))
            elif isinstance(each, KernelProfile):
                others.append(("/".join(filter(None, [name, each.below])), None, os.fsencode(each.path), None))
            elif isinstance(each, SavedModel):
                others.append((self.without_root(str(each.path)), None, None, os.fsencode(each.path)))
        self._insert("others", [(key, location.namespace, *each) for each in others])
        self._stamps[location.name] = location.stamp

    def _scan(self, anew: bool) -> None:
        """Old entries go as the new ones come, so that a run which ends or moves is never missing or twice there."""
        began = monotonic()
        locations = {location.name: location for location in self._locations()}
        walked_s = monotonic() - began
        changed = [each for each in locations.values() if anew or self._stamps.get(each.name, self) != each.stamp]
        changed.sort(key=lambda location: location.age())
        stale = [*(self._stamps.keys() - locations.keys()), *(each.name for each in changed)]
        batches = [changed[start : start + 100] for start in range(0, len(changed), 100)]
        for batch in batches or [[]]:
            read = [(location, self._read(location)) for location in batch]
            with self.steady:
                while stale:
                    self._drop(stale.pop())
                for location, found in read:
                    self._keep(location, found)
        self.rows("DELETE FROM lost WHERE location NOT IN (SELECT location FROM others WHERE damage NOT NULL)", {})
        self._scanned_at = monotonic()
        self._scan_s = walked_s

    def scan(self, anew: bool = False) -> None:
        with self._scanning:
            self._scan(anew)

    def freshen(self) -> None:
        """A quick look is waited for, and so is the first after a pause. A slow one serves whoever asks next."""
        is_old = monotonic() - self._scanned_at > REST * self._scan_s + PAUSE_S
        if self._scan_s < QUICK_S or is_old:
            with self._scanning:
                if monotonic() - self._scanned_at > REST * self._scan_s:
                    self._scan(False)
        elif monotonic() - self._scanned_at > REST * self._scan_s and not self._scanning.locked():
            threading.Thread(target=self.scan, daemon=True).start()

    def entry(self, number: int) -> Entry:
        details = "SELECT job, folder, summary_name, live, settings FROM details WHERE number = :number"
        [(job, folder, summary_name, live, settings)] = self.rows(details, {"number": number})
        entry = Entry(msgspec.json.decode(job, type=Job), _path(folder), os.fsdecode(summary_name), _path(live))
        entry.settings = msgspec.json.decode(settings)
        if entry.job.phase in ACTIVE:
            entry.job = as_of_now(entry)
        return entry

    def entries(self, chosen: str, given: Mapping[str, Any]) -> list[Entry]:
        """`chosen` selects from jobs their `number`, in order."""
        with self.steady:
            return [self.entry(number) for (number,) in self.rows(chosen, given)]

    def jobs(self, chosen: str, given: Mapping[str, Any]) -> list[Job]:
        return [entry.job for entry in self.entries(chosen, given)]

    def find(self, id: str, scope: str) -> Entry | None:
        chosen = f"SELECT number FROM jobs WHERE (id = :id OR alias = :id) AND {VISIBLE} ORDER BY id != :id LIMIT 1"
        found = self.entries(chosen, {"id": id, "scope": scope})
        return found[0] if found else None

    def damage_to(self, id: str, scope: str) -> list[str]:
        """Why a job that was here can no longer be read."""
        location = f"SELECT location FROM lost WHERE id = :id AND {VISIBLE}"
        damaged = f"SELECT damage FROM others WHERE damage NOT NULL AND location IN ({location})"
        return [message for (message,) in self.rows(damaged, {"id": id, "scope": scope})]

    def children(self, job: Job) -> list[Entry]:
        """The runs of a sweep or a search, or the last search of each setting of a tuning."""
        own = "parent = :id AND parent != '' AND namespace = :namespace AND NOT is_superseded"
        chosen = f"SELECT number FROM jobs WHERE {own} ORDER BY started"
        return self.entries(chosen, {"id": job.id, "namespace": job.namespace})

    def saved_models(self, scope: str) -> dict[str, Path]:
        """The files of `prony fit`, by their paths within the served folder."""
        rows = self.rows(
            f"SELECT name, server_model FROM others WHERE server_model NOT NULL AND {VISIBLE}", {"scope": scope}
        )
        return {name: Path(os.fsdecode(path)) for name, path in sorted(rows, key=lambda row: natural_key(row[0]))}
