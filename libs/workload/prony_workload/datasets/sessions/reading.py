"""What every reader of sessions is given, and what it tells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from prony_common.plan import SECOND
from prony_workload.datasets.account import Account
from prony_workload.datasets.sessions.documents import Document, documents
from prony_workload.datasets.source import Source


def nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * SECOND)


@dataclass
class Reading:
    source: Source
    paths: list[Path]
    account: Account
    count_tokens: Callable[[list[str]], list[int]]
    # A reader sets these before it yields a session.
    block_size: int = 64
    timed: bool = False
    graphs: bool = True
    history: bool = False
    details: dict[str, None] = field(default_factory=dict)
    """For the line on how the input was read."""

    def documents(self) -> Iterator[Document]:
        for path in self.paths:
            yield from documents(path, self.source.name or str(path), self.account)

    def say(self, detail: str) -> None:
        self.details[detail] = None

    @property
    def idle_cap(self) -> int | None:
        return nanoseconds(self.source.sessions.max_idle_s)

    def delay(self, recorded_ns: int, place: str) -> int:
        """A pause before a request, as the flags leave it."""
        if not self.source.reads_times:
            return 0
        cap = nanoseconds(self.source.reshaping.max_delay_s)
        if cap is not None and recorded_ns > cap:
            self.account.count(f"Cut to {cap / SECOND:g} s", place, noun="delay")
            return cap
        return max(0, recorded_ns)
