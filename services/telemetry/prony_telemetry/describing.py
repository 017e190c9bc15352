"""Asks a server what it is, and how it is set up. These calls block, so they run in a thread."""

import json
import re
from collections.abc import Iterator
from typing import Any

from prony_common.servers.kinds import KINDS, kind_by_metrics, kind_by_owner
from prony_common.servers.settings import Settings, field_of, settings_in
from prony_telemetry.exposition import Unreadable
from prony_telemetry.sources import Reader


class Describer:
    def __init__(self, reader: Reader, owner: str) -> None:
        """`owner` is from the model list, if the source is the server that takes the load."""
        self._reader = reader
        self._root = re.sub(r"(/prometheus|/v1)?/metrics$", "", reader.urls[0])
        self._owner = owner
        self._kind: str | None = None

    def _ask(self, route: str) -> Any:
        try:
            return json.loads(self._reader.text_at(self._root + route, "application/json"))
        except (Unreadable, ValueError, RecursionError):
            return None

    def _kind_by_sign(self) -> str | None:
        for key, kind in KINDS.items():
            if kind.sign and field_of(self._ask(kind.sign[0]), kind.sign[1]) is not None:
                return key
        return None

    def identify(self) -> None:
        """For a server that has no metrics. It may take several requests, so it does not wait for the load's end."""
        self._kind = kind_by_owner(self._owner) or self._kind_by_sign()

    def settings(self) -> Iterator[Settings]:
        """From one route after another, so that a slow one costs only its own. Some are work for the server."""
        key = kind_by_metrics(self._reader.metric_names) or self._kind or kind_by_owner(self._owner)
        if not key:
            return
        known: Settings = {"kind": key}
        yield known
        for route, fields in KINDS[key].routes.items():
            if known.keys().isdisjoint(fields):  # a route may be the older name of the one before it
                known = known | settings_in(self._ask(route), fields)
                yield known
