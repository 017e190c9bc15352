"""A tuning's folder: one tuning at a time, resumed only with the same settings, and nothing overwritten."""

import fcntl
import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path

from prony._output.notes import note
from prony_analysis.tuning import SERVER_LOG, TUNING_FILE, Candidate, Tuning, read_tuning
from prony_common.errors import PronyError, UsageError, printable
from prony_common.files import REPORT_FILE, file_names, pretty_json, write_atomically
from prony_plan.planner import new_id
from prony_scheduler import artifacts

RESET_LOG = "logs/reset.log"
TAIL_LINES = 10
TAIL_BYTES = 16 << 10
TAIL_WIDTH = 300
COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def tail_of(log: Path) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - TAIL_BYTES))
            text = COLOUR.sub("", file.read().decode(errors="replace"))
    except OSError:
        return []
    return [printable(line[:TAIL_WIDTH]) for line in text.splitlines() if line.strip()][-TAIL_LINES:]


class TuningFolder(ExitStack):
    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self.tuning = tuning
        self.root = Path(tuning.folder)
        self._lock = self.enter_context(ExitStack())

    def close_in_fork(self) -> None:
        self._lock.close()

    def _await_earlier_keeper(self) -> None:
        """A keeper inherits this lock. That of a killed tuning may still be ending its server, or resetting."""
        logs = (self.root / RESET_LOG).parent
        logs.mkdir(exist_ok=True)
        descriptor = os.open(logs, os.O_RDONLY)
        self.callback(os.close, descriptor)
        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                note("Waiting until the last tuning in this folder has ended its server.")
                fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _resume(self, earlier: Tuning) -> None:
        if earlier.fingerprint != self.tuning.fingerprint:
            cause = f"{self.root} holds an unfinished tuning with other settings, targets or input."
            fix = "Run its own command to resume it. Or add --no-resume, or choose another --artifact-dir."
            raise UsageError(cause, fix)
        done = {each.folder: each for each in earlier.settings if each.has_result}
        self.tuning.settings = [done.get(each.folder, each) for each in self.tuning.settings]
        self.tuning.id = earlier.id
        self.tuning.order = [folder for folder in earlier.order if folder in done]
        progress = f"{len(done)} of its {len(self.tuning.settings)} settings have been tried"
        note(f"Resuming the tuning in {self.root}: {progress}. --no-resume starts it again.")

    def claim(self, resume: bool) -> None:
        with artifacts.writing_in(self.root):
            self.root.mkdir(parents=True, exist_ok=True)
            artifacts.lock(self.root, self._lock)
            self._await_earlier_keeper()
            try:
                earlier = read_tuning(self.root)
            except PronyError as error:
                if resume:
                    raise PronyError(error.cause, "Add --no-resume, or choose another --artifact-dir.") from None
                earlier = None
            if resume and earlier and not earlier.finished and any(each.has_result for each in earlier.settings):
                self._resume(earlier)
                return
            self.tuning.id = new_id()
            # The file may have been edited, so only the names that are really in this folder are taken from it.
            folders = {each.folder for each in (*self.tuning.settings, *(earlier.settings if earlier else []))}
            searches = [path.name for path in self.root.iterdir() if path.name in folders - {"earlier", "logs"}]
            others = [*file_names(), *artifacts.OTHER_FILES, *artifacts.series_files(self.root)]
            artifacts.move_aside(self.root, [TUNING_FILE, RESET_LOG, REPORT_FILE, *searches, *others], note)

    def new_log(self, setting: Candidate) -> Path:
        with artifacts.writing_in(self.root):
            artifacts.move_aside(self.root, [setting.folder], lambda _: None)
            (self.root / setting.folder).mkdir()
            (log := self.root / setting.folder / SERVER_LOG).touch()
        return log

    def save(self) -> None:
        with artifacts.writing_in(self.root):
            write_atomically(self.root / TUNING_FILE, pretty_json(self.tuning))
