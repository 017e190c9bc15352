"""When components were upgraded, from the revisions that Kubernetes keeps. Helm's own history is in Secrets."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from prony_kube.names import Json
from prony_kube.objects import containers_of, created, dig, owner_of


class Upgrade(NamedTuple):
    time: datetime
    component: str
    before: str
    after: str


def images_of(template: Json) -> str:
    return ", ".join(dict.fromkeys(each.get("image", "") for each in containers_of(dig(template, "spec", {}))))


def upgrades(revisions: list[Json]) -> list[Upgrade]:
    """Each component's last change of image, from ReplicaSets and ControllerRevisions; the newest first."""
    histories = defaultdict(list)
    for revision in sorted(revisions, key=created):
        if owner := owner_of(revision):
            template = dig(revision, "spec.template") or dig(revision, "data.spec.template", {})
            histories[owner["uid"], owner["name"]].append((created(revision), images_of(template)))
    latest = []
    for (_, name), history in histories.items():
        changes = [Upgrade(time, name, old, new) for (_, old), (time, new) in pairwise(history) if old != new]
        if changes:
            latest.append(changes[-1])
    return sorted(latest, reverse=True)
