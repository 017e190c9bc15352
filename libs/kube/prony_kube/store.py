"""The results volume. The operator writes it, and the results-sidecar serves it and applies retention.

results/NAMESPACE/NAME/EPOCH-RUN/   manifest.json, and the benchmark's artifact folder as files/
incoming/NAMESPACE/UID/             the same while it grows, with the run's log and the uploads
live/NAMESPACE/RUN.json             how each benchmark that the cluster has is doing
tickets/UID                         each benchmark whose end has not been announced
outbox/                             events that the bus does not have yet
bucket.json, deleted/               with a bucket: how its copy is doing, and what is yet to be deleted there
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from prony_common.baselines import BaselineComparison
from prony_common.events import Ledger, Verdict
from prony_common.files import pretty_json, write_atomically
from prony_common.outcomes import Outcome
from prony_kube.controller import File, Report
from prony_kube.resources import Figures, Resource

STORE_FORMAT = 1
MANIFEST = "manifest.json"
FILES = "files"
DRAFT = "draft"
UPLOADED = "uploads"
EXPECTED_UPLOADS = "uploads.json"
LOGS = "log"
BUCKET_STATE = "bucket.json"
IMPORTED = "Imported"
UNREADABLE_MANIFEST = f"Its {MANIFEST} is damaged, or is from a newer Prony."
LEAST_FREE_BYTES = 32 << 20
NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class StoredRun(Struct, kw_only=True):
    """One run of a benchmark: the only one, or a sweep's."""

    run: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]
    summary_path: str
    verdict: Verdict
    verdict_reasons: list[str]
    ledger: Ledger
    was_cancelled: bool
    figures: Figures
    outcome: Outcome | None = None
    """An older manifest has none."""
    warnings: list[str] = []


class Inventory(Struct):
    """What an incoming folder was found to hold."""

    runs: list[StoredRun] = []
    files: list[File] = []
    error: str = ""
    comparison: BaselineComparison | None = None


class Gate(Struct):
    """The stored run to compare an incoming folder with."""

    name: str
    run: str
    folder: str
    fail_on: list[str]


class InventoryOrder(Struct):
    """With `recover_because`, what results there can be are first built from the copy of the log."""

    recover_because: str = ""
    gate: Gate | None = None


class UnreadableRun(Struct):
    """A stored run that cannot be used. `manifest` is there if only the run's files are damaged."""

    place: str
    reason: str
    manifest: "Manifest | None" = None


class BucketState(Struct):
    """`waiting` counts the results that the bucket does not have yet. Of those, the `damaged` cannot be copied.

    Once it `was_read`, this volume has every run that the bucket had, but for the `unreadable`.
    """

    waiting: int = 0
    trouble: str = ""
    damaged: int = 0
    was_read: bool = False
    unreadable: list[UnreadableRun] = []


def lineage_of(kind: str, name: str, schedule: str) -> tuple[str, str]:
    """A benchmark or an import that merely has a schedule's name is not one of that schedule's runs."""
    return kind, f"schedule/{schedule}" if schedule else name


class Manifest(Struct, kw_only=True):
    format_version: int = STORE_FORMAT
    kind: str
    namespace: str
    name: str
    run: str
    epoch: int
    stored_at: datetime
    ttl_days: int | None
    """None follows the platform's setting, and 0 is for ever."""
    report: Report
    runs: list[StoredRun]
    files: list[File]
    series: str = ""
    """Its schedule's name, if it has one."""
    comparison: BaselineComparison | None = None
    pinned: bool = False

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def lineage(self) -> tuple[str, str]:
        return lineage_of(self.kind, self.name, self.series)

    def goes_by(self, name: str) -> bool:
        return name in (self.name, self.series)

    @property
    def outcome(self) -> str:
        """Empty for an import of an earlier release, which stored none."""
        return "" if self.kind == IMPORTED and not self.report.outcome else self.report.ending().status

    @property
    def has_passed(self) -> bool:
        is_whole = self.kind == IMPORTED or (bool(self.runs) and not self.report.reason)
        return is_whole and self.outcome == "passed"

    @property
    def place(self) -> str:
        return f"{self.namespace}/{self.name}/{self.epoch}-{self.run}"


class StoredResult(Struct, kw_only=True):
    """A manifest as the results server shows it."""

    kind: str
    namespace: str
    name: str
    run: str
    epoch: int
    stored_at: datetime
    size: int
    expires: datetime | None
    expired: bool
    runs: list[StoredRun]
    pinned: bool = False
    kept: bool = False
    """Retention never removes it while this holds."""
    outcome: str = ""


def last_passes(newest_first: list[Manifest]) -> set[str]:
    """The runs that the next benchmark of a series will be compared with."""
    own = [each for each in newest_first if each.kind != IMPORTED]
    compared = {each.lineage for each in own if each.comparison}
    by_lineage = {each.lineage: each.run for each in reversed(own) if each.has_passed}
    return {run for lineage, run in by_lineage.items() if lineage in compared}


class Retention(Struct, frozen=True):
    days: int
    runs: int

    def keeps(self, manifest: Manifest, baselines: set[str]) -> bool:
        return manifest.pinned or manifest.ttl_days == 0 or manifest.run in baselines

    def expires(self, manifest: Manifest) -> datetime | None:
        days = self.days if manifest.ttl_days is None else manifest.ttl_days
        return manifest.stored_at + timedelta(days=days) if days else None

    def expired(self, newest_first: list[Manifest], now: datetime) -> list[Manifest]:
        baselines = last_passes(newest_first)
        newer = Counter[str]()
        found = []
        for manifest in (each for each in newest_first if not self.keeps(each, baselines)):
            if 0 < self.runs <= newer[manifest.name] or ((end := self.expires(manifest)) and end <= now):
                found.append(manifest)
            newer[manifest.name] += 1
        return found


class Quotas(Struct, frozen=True, rename={"default": "defaultGiB"}):
    """GiB of stored results for each namespace. 0 is no limit."""

    default: float = 0
    namespaces: dict[str, float] = {}

    def of(self, namespace: str) -> int:
        return int(self.namespaces.get(namespace, self.default) * 2**30)


def _newest_first(manifests: Iterable[Manifest | None]) -> list[Manifest]:
    return sorted(filter(None, manifests), key=lambda manifest: (manifest.epoch, manifest.stored_at), reverse=True)


def _folders(parent: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(path for path in parent.iterdir() if NAME.fullmatch(path.name))
    return []


def read_manifest(folder: Path) -> Manifest | None:
    """What is damaged or from a newer Prony is passed over, and so is never removed."""
    with suppress(OSError, msgspec.DecodeError):
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        return manifest if manifest.format_version <= STORE_FORMAT else None
    return None


class Store:
    def __init__(self, root: Path, has_bucket: bool = False) -> None:
        self.root = root
        self._has_bucket = has_bucket
        self._results = root / "results"
        self._incoming = root / "incoming"

    def incoming(self, namespace: str, uid: str) -> Path:
        return self._incoming / namespace / uid

    def all_incoming(self) -> list[Path]:
        return [folder for namespace in _folders(self._incoming) for folder in _folders(namespace)]

    def live(self, namespace: str, run: str) -> Path:
        return self.root / "live" / namespace / f"{run}.json"

    def all_live(self) -> list[Path]:
        return [file for namespace in _folders(self.root / "live") for file in _folders(namespace)]

    def namespaces(self) -> set[str]:
        return {each.name for parent in (self._results, self.root / "live") for each in _folders(parent)}

    def all_results(self) -> list[Path]:
        return [folder for names in self.names() for folder in _folders(self._results.joinpath(*names))]

    def folder(self, manifest: Manifest) -> Path:
        return self._results / manifest.place

    def files(self, manifest: Manifest) -> Path:
        return self._results / manifest.place / FILES

    def of(self, resource: Resource) -> Manifest | None:
        names = resource.metadata.namespace, resource.metadata.name
        return read_manifest(self._results.joinpath(*names, f"{resource.epoch}-{resource.run}"))

    def runs(self, namespace: str, name: str) -> list[Manifest]:
        """Of exactly that name, the newest first."""
        valid = NAME.fullmatch(namespace) and NAME.fullmatch(name)
        return _newest_first(map(read_manifest, _folders(self._results / namespace / name) if valid else []))

    def of_namespace(self, namespace: str) -> list[Manifest]:
        """The newest first."""
        names = _folders(self._results / namespace) if NAME.fullmatch(namespace) else []
        folders = (folder for name in names for folder in _folders(name))
        return _newest_first(map(read_manifest, folders))

    def series(self, namespace: str, name: str) -> list[Manifest]:
        """The runs of a benchmark's or a schedule's name, the newest first."""
        return [each for each in self.of_namespace(namespace) if each.goes_by(name)]

    def contents(self, namespace: str) -> tuple[list[Manifest], list[UnreadableRun]]:
        """Its runs, the newest first, and those on this volume or in the bucket that cannot be read."""
        names = _folders(self._results / namespace) if NAME.fullmatch(namespace) else []
        read = {folder: read_manifest(folder) for name in names for folder in _folders(name)}
        unreadable = [
            UnreadableRun("/".join(folder.parts[-3:]), UNREADABLE_MANIFEST)
            for folder, manifest in read.items()
            if not manifest and (folder / MANIFEST).exists()
        ]
        if state := self.bucket_state():
            unreadable += [each for each in state.unreadable if each.place.startswith(f"{namespace}/")]
        return _newest_first(read.values()), unreadable

    def trouble(self) -> str:
        """Why no further results should be expected to fit."""
        try:
            free = shutil.disk_usage(self.root).free
        except OSError as error:
            return f"The platform's results volume cannot be read: {error.strerror}."
        if free < LEAST_FREE_BYTES or not os.access(self.root, os.W_OK):
            state = f"is full ({free / 2**20:,.0f} MiB are free)" if free < LEAST_FREE_BYTES else "is read-only"
            return f"The platform's results volume {state}. Free some with prony kube delete-results, or enlarge it."
        return ""

    def over_quota(self, namespace: str, quotas: Quotas) -> str:
        if not (limit := quotas.of(namespace)):
            return ""
        used = sum(each.size for each in self.of_namespace(namespace))
        if used < limit:
            return ""
        cause = (
            f"The stored results of {namespace} take {used / 2**20:,.1f} MiB of its quota of {limit / 2**20:,.1f} MiB."
        )
        return f"{cause} Free some with prony kube delete-results, or ask for more in the chart's results.quotas."

    def bucket_state(self) -> BucketState | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.root / BUCKET_STATE).read_bytes(), type=BucketState)
        return None

    def unread_bucket(self) -> BucketState | None:
        """While there is one, a run that is not on this volume may still exist."""
        if not self._has_bucket:
            return None
        state = self.bucket_state() or BucketState()
        return None if state.was_read else state

    def names(self) -> Iterator[tuple[str, str]]:
        return ((namespace.name, name.name) for namespace in _folders(self._results) for name in _folders(namespace))

    def keep(self, incoming: Path, manifest: Manifest) -> None:
        """One rename makes the results appear."""
        draft = incoming / DRAFT
        place = self._results / manifest.place
        (draft / FILES).mkdir(parents=True, exist_ok=True)
        write_atomically(draft / MANIFEST, pretty_json(manifest))
        place.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(place)
        shutil.rmtree(incoming, ignore_errors=True)

    def pin(self, manifest: Manifest, pinned: bool) -> None:
        manifest.pinned = pinned
        write_atomically(self.folder(manifest) / MANIFEST, pretty_json(manifest))

    def remove(self, manifest: Manifest) -> None:
        shutil.rmtree(self.files(manifest), ignore_errors=True)
        shutil.rmtree(self._results / manifest.place, ignore_errors=True)
        with suppress(OSError):  # a schedule's benchmarks each have a name of their own
            self.folder(manifest).parent.rmdir()
