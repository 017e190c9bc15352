"""What a controller pod's containers tell each other through their shared volume, so that it outlives any restart."""

import asyncio
from pathlib import Path
from typing import Literal

import msgspec

from prony_common.files import write_atomically
from prony_kube.controller import Report

Signal = Literal["start", "stop", "leave"]


class Signals:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    def give(self, signal: Signal) -> None:
        (self._folder / signal).touch()

    def given(self, signal: Signal) -> bool:
        return (self._folder / signal).exists()

    async def until(self, signal: Signal, every_s: float = 0.25) -> None:
        while not self.given(signal):
            await asyncio.sleep(every_s)

    def read_report(self) -> Report:
        try:
            return msgspec.json.decode((self._folder / "report").read_bytes(), type=Report)
        except FileNotFoundError:
            return Report()

    def write_report(self, report: Report) -> None:
        write_atomically(self._folder / "report", msgspec.json.encode(report))
