"""Which stored run is a benchmark's baseline."""

import re
from typing import NamedTuple

from prony_kube.resources import Baseline, Resource
from prony_kube.store import IMPORTED, Manifest, Store, UnreadableRun, lineage_of


class BaselineQuery(NamedTuple):
    """The benchmark that needs a baseline, and the one that it asks for."""

    kind: str
    name: str
    schedule: str
    wanted: Baseline

    @property
    def series(self) -> str:
        """The benchmark's or the schedule's name that the baseline goes by."""
        return self.wanted.name or self.schedule or self.name

    @property
    def is_own(self) -> bool:
        return self.series == (self.schedule or self.name)

    def fits(self, run: Manifest) -> bool:
        if not run.goes_by(self.series):
            return False
        if self.wanted.run == "pinned":
            return run.pinned
        if self.wanted.run != "last-pass":
            return self.wanted.run in (run.run, str(run.epoch))
        if not self.is_own:
            return run.has_passed and run.kind in (self.kind, IMPORTED)
        return run.has_passed and run.lineage == lineage_of(self.kind, self.name, self.schedule)

    def may_fit(self, run: UnreadableRun) -> bool:
        """Without its manifest, only its place tells. A schedule's benchmarks have its name and a number."""
        if run.manifest:
            return self.fits(run.manifest)
        _, name, epoch_and_id = run.place.split("/")
        number = r"(-\d+)?"
        if self.is_own and self.wanted.run == "last-pass":
            number = r"-\d+" if self.schedule else ""
        if not re.fullmatch(re.escape(self.series) + number, name):
            return False
        return self.wanted.run in ("last-pass", "pinned", *epoch_and_id.split("-"))

    def choose(self, newest_first: list[Manifest], unreadable: list[UnreadableRun]) -> Manifest | UnreadableRun | None:
        """An older run does not stand in for one that cannot be read."""
        found = next(filter(self.fits, newest_first), None)
        doubtful = max(filter(self.may_fit, unreadable), key=_epoch, default=None)
        return doubtful if doubtful and (not found or _epoch(doubtful) > found.epoch) else found


def _epoch(run: UnreadableRun) -> int:
    epoch = run.place.rpartition("/")[2].partition("-")[0]
    return int(epoch) if epoch.isdecimal() else 0


def find_baseline(store: Store, resource: Resource, wanted: Baseline) -> Manifest | UnreadableRun | None:
    query = BaselineQuery(resource.kind, resource.metadata.name, resource.schedule, wanted)
    return query.choose(*store.contents(resource.metadata.namespace))


def unreadable_baseline(run: UnreadableRun) -> str:
    cause = f"The baseline {'is' if run.manifest else 'may be'} the stored run {run.place}, which cannot be read."
    return f"{cause} {run.reason} Have it restored or deleted, or pin a newer run and use baseline.run: pinned."
