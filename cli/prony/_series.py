"""The folder of a sweep or a search: which runs it holds, so that an interrupted sweep can go on."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from prony._arguments import note
from prony._benchmark import Benchmark
from prony._rig import Result, Rig
from prony_common.errors import UsageError
from prony_common.files import SERIES_FILE, file_names, pretty_json, write_atomically
from prony_common.plan import Plan
from prony_scheduler import artifacts

STATE_FORMAT = 1


class State(msgspec.Struct, kw_only=True):
    format_version: int = STATE_FORMAT
    fingerprint: str = ""
    finished: bool = False
    entries: list[str] = []
    """The files and folders at the top that belong to the series."""
    done: list[str] = []


def refuse_services(use_services: bool, what: str) -> None:
    if use_services:
        raise UsageError(f"A {what} keeps its own results.", "Leave out --use-services; --wait-for-workers works.")


class Series:
    def __init__(self, rig: Rig, root: Path, fingerprint: str, entries: list[str], resume: bool) -> None:
        self.root = root
        self._rig = rig
        with artifacts.claiming(root):
            earlier = self._earlier()
            resumed = resume and earlier.fingerprint == fingerprint and not earlier.finished
            self.state = earlier if resumed else State(fingerprint=fingerprint, entries=entries)
            own = [
                entry for entry in earlier.entries if entry == Path(entry).name and entry not in ("", "..", "earlier")
            ]
            lone_run = [*file_names(), *artifacts.OTHER_FILES]
            if resumed:
                artifacts.discard_work(root)
            else:
                artifacts.move_aside(root, [SERIES_FILE, *own, *entries, *lone_run], note)
            self.save()
        rig.open(root)

    def _earlier(self) -> State:
        try:
            state = msgspec.json.decode((self.root / SERIES_FILE).read_bytes(), type=State)
        except (FileNotFoundError, msgspec.DecodeError):
            return State()
        return state if state.format_version == STATE_FORMAT else State()

    def save(self) -> None:
        self.write("", {SERIES_FILE: pretty_json(self.state)})

    def write(self, place: str, files: dict[str, bytes]) -> None:
        with artifacts.writing_in(self.root):
            (self.root / place).mkdir(parents=True, exist_ok=True)
            for name, data in files.items():
                write_atomically(self.root / place / name, data)

    def run(self, benchmark: Benchmark, plan: Plan, place: str) -> Result:
        with artifacts.writing_in(self.root):
            artifacts.move_aside(self.root / place, artifacts.run_files(plan), lambda _: None)
        return self._rig.run(benchmark, replace(plan, folder=place))
