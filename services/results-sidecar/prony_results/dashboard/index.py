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

from prony_analysis.outcomes import outcome_of
from prony_analysis.targets import PERCENTILES
from prony_common.catalogue import METRICS
from prony_common.errors import printable
from prony_common.live import ACTIVE
from prony_results.dashboard.discovery import Damage, Found, KernelProfile, Location, short_id
from prony_results.dashboard.jobs import KEY_FIGURES, Entry, Job, as_of_now

STATISTICS = ("avg", "min", "max", *PERCENTILES)
METRIC_NUMBERS = {tag: number for number, tag in enumerate(METRICS)}
WORDS = (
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
)
SCHEMA = f"""
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY, location, {", ".join(WORDS)}, started, text, too_many_errors,
        {", ".join(KEY_FIGURES)}
    );
    CREATE TABLE details (number INTEGER PRIMARY KEY, job, folder, summary_name, live, settings);
    -- Without its type, number could not be looked up in a join.
    CREATE TABLE figures (metric, number INTEGER, {", ".join(STATISTICS)}, PRIMARY KEY (metric, number)) WITHOUT ROWID;
    CREATE TABLE others (location, namespace, name, damage, profile);
    CREATE UNIQUE INDEX by_id ON jobs (id);
    CREATE INDEX by_location ON jobs (location);
    CREATE INDEX by_start ON jobs (started);
    CREATE INDEX by_workload ON jobs (workload_id);
    CREATE INDEX others_by_location ON others (location);
"""
VISIBLE = "(:scope = '' OR namespace = :scope)"
QUICK_S = 0.05
REST = 10


def _path(stored: bytes | None) -> Path | None:
    return Path(os.fsdecode(stored)) if stored else None


class Index:
    """The folders are looked at only when someone asks, and for at most a tenth of the time, so that a dashboard
    that is left open takes little from a benchmark on the same machine."""

    def __init__(self, root: Path, locations: Callable[[], Iterator[Location]]) -> None:
        self._root = root
        self._locations = locations
        self._database = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._database.executescript(SCHEMA)
        self.steady = threading.RLock()
        self._scanning = threading.Lock()
        self._stamps: dict[str, Hashable] = {}
        self._scanned_at = -1e9
        self._scan_s = 0.0

    def without_root(self, text: str) -> str:
        return printable(text.replace(f"{self._root}/", ""))

    def rows(self, query: str, given: Mapping[str, Any]) -> list[Any]:
        with self.steady:
            return self._database.execute(query, given).fetchall()

    def _insert(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            self._database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def _add(self, location: bytes, entry: Entry) -> None:
        """A copy of a run, and a run that has no id, get one from where they are."""
        job = entry.job
        if not re.fullmatch("[0-9a-f]{12}", job.id) or self.rows("SELECT 1 FROM jobs WHERE id = :id", {"id": job.id}):
            job.id = short_id(location, entry.summary_name, job.name, job.id)
        [(number,)] = self.rows("SELECT coalesce(max(number), 0) + 1 FROM jobs", {})
        text = " ".join([job.id, job.namespace, job.name, job.model, job.endpoint, job.load]).casefold()
        outcome = outcome_of(entry.summary) if job.imported and entry.summary else job.outcome
        too_many_errors = any(check.status == "fail" for check in outcome.checks) if outcome else False
        words = (getattr(job, key) for key in WORDS)
        figures = map(job.figures.get, KEY_FIGURES)
        self._insert("jobs", [(number, location, *words, job.started.timestamp(), text, too_many_errors, *figures)])
        paths = (each and os.fsencode(each) for each in (entry.folder, entry.summary_name, entry.live))
        self._insert("details", [(number, msgspec.json.encode(job), *paths, msgspec.json.encode(entry.settings))])
        measured = [
            (
                METRIC_NUMBERS[tag],
                number,
                *(float(each) if isinstance(each, int | float) else None for each in map(own.get, STATISTICS)),
            )
            for tag, own in entry.summary.items()
            if tag in METRIC_NUMBERS and own
        ]
        self._insert("figures", measured)

    def _drop(self, name: str) -> None:
        location = {"location": os.fsencode(name)}
        numbers = "SELECT number FROM jobs WHERE location = :location"
        if self._stamps.pop(name, self) is not self:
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
        about = (location.namespace, printable(location.name) or ".")
        for each in found:
            if isinstance(each, Entry):
                self._add(key, each)
            elif isinstance(each, KernelProfile):
                name = "/".join(filter(None, [printable(location.name), each.below]))
                self._insert("others", [(key, location.namespace, name, None, os.fsencode(each.path))])
            else:
                self._insert("others", [(key, *about, self.without_root(each.message)[:1000], None)])
        self._stamps[location.name] = location.stamp

    def _scan(self, anew: bool) -> None:
        """Old entries go as the new ones come, so that a run which ends or moves is never missing or twice there."""
        began = monotonic()
        locations = {location.name: location for location in self._locations()}
        walked_s = monotonic() - began
        changed = [each for each in locations.values() if anew or self._stamps.get(each.name, self) != each.stamp]
        stale = [*(self._stamps.keys() - locations.keys()), *(each.name for each in changed)]
        batches = [changed[start : start + 100] for start in range(0, len(changed), 100)]
        for batch in batches or [[]]:
            read = [(location, self._read(location)) for location in batch]
            with self.steady:
                while stale:
                    self._drop(stale.pop())
                for location, found in read:
                    self._keep(location, found)
        self._scanned_at = monotonic()
        self._scan_s = walked_s

    def scan(self, anew: bool = False) -> None:
        with self._scanning:
            self._scan(anew)

    def freshen(self) -> None:
        """A quick look is waited for, and so is the first. A slow one serves whoever asks next."""
        if self._scan_s < QUICK_S:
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
        if entry.job.phase in ACTIVE and entry.now:
            entry.job = as_of_now(entry.job, entry.now)
        return entry

    def entries(self, chosen: str, given: Mapping[str, Any]) -> list[Entry]:
        """`chosen` selects from jobs their `number`, in order."""
        with self.steady:
            return [self.entry(number) for (number,) in self.rows(chosen, given)]

    def jobs(self, chosen: str, given: Mapping[str, Any]) -> list[Job]:
        return [entry.job for entry in self.entries(chosen, given)]

    def find(self, id: str, scope: str) -> Entry | None:
        found = self.entries(f"SELECT number FROM jobs WHERE id = :id AND {VISIBLE}", {"id": id, "scope": scope})
        return found[0] if found else None

    def children(self, job: Job) -> list[Entry]:
        chosen = "SELECT number FROM jobs WHERE parent = :id AND namespace = :namespace ORDER BY started"
        return self.entries(chosen, {"id": job.id, "namespace": job.namespace})
