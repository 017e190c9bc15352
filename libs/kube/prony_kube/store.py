"""The results volume. The operator writes it, and the results-sidecar serves it and applies retention.

results/NAMESPACE/NAME/EPOCH-RUN/   manifest.json, and the benchmark's artifact folder as files/
incoming/NAMESPACE/UID/             the same while it grows, with the run's log and the uploads
live/NAMESPACE/RUN.json             how each benchmark that the cluster has is doing
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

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


class Inventory(Struct):
    """What an incoming folder was found to hold."""

    runs: list[StoredRun] = []
    files: list[File] = []
    error: str = ""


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


class Retention(Struct, frozen=True):
    days: int
    runs: int

    def expires(self, manifest: Manifest) -> datetime | None:
        days = self.days if manifest.ttl_days is None else manifest.ttl_days
        return manifest.stored_at + timedelta(days=days) if days else None

    def expired(self, newest_first: list[Manifest], now: datetime) -> list[Manifest]:
        return [
            manifest
            for number, manifest in enumerate(newest_first)
            if 0 < self.runs <= number or ((end := self.expires(manifest)) and end <= now)
        ]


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
    def __init__(self, root: Path) -> None:
        self.root = root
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

    def files(self, manifest: Manifest) -> Path:
        return self._results / manifest.place / FILES

    def of(self, resource: Resource) -> Manifest | None:
        names = resource.metadata.namespace, resource.metadata.name
        return read_manifest(self._results.joinpath(*names, f"{resource.epoch}-{resource.run}"))

    def runs(self, namespace: str, name: str) -> list[Manifest]:
        """The newest first."""
        valid = NAME.fullmatch(namespace) and NAME.fullmatch(name)
        found = filter(None, map(read_manifest, _folders(self._results / namespace / name) if valid else []))
        return sorted(found, key=lambda manifest: (manifest.epoch, manifest.stored_at), reverse=True)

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

    def remove(self, manifest: Manifest) -> None:
        shutil.rmtree(self.files(manifest), ignore_errors=True)
        shutil.rmtree(self._results / manifest.place, ignore_errors=True)
