"""Joins the parts of workers' numbered batches: each batch comes out once, and missing batches are counted."""

from collections import Counter

from prony_common.messages import BatchPart


class Assembler:
    def __init__(self, shares: int = 1) -> None:
        """It is given one of every `shares` batches of each worker."""
        self._shares = shares
        self.missing = 0
        self._next: Counter[str] = Counter()
        self._parts: dict[str, dict[int, bytes]] = {}

    def add(self, part: BatchPart) -> bytes | None:
        """The whole batch, if this part completes one."""
        number = part.batch // self._shares
        skipped = number - self._next[part.worker]
        if skipped < 0:  # a repeat
            return None
        if skipped:
            self.missing += skipped
            self._next[part.worker] = number
            self._parts.pop(part.worker, None)
        parts = self._parts.setdefault(part.worker, {})
        parts[part.part] = part.data
        if len(parts) < part.parts:
            return None
        self._next[part.worker] += 1
        return b"".join(data for _, data in sorted(self._parts.pop(part.worker).items()))
