"""Walks through folders, and tells from the names in each what it holds. No link is followed, and no file is read."""

import os
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from prony_analysis.runs import NOT_SUMMARIES, summaries_in
from prony_analysis.search import HISTORY_FILE
from prony_analysis.stored_sweeps import OF_A_SERIES
from prony_analysis.tuning import SERVER_LOG, TUNING_FILE
from prony_common.files import (
    PHASE_MANIFEST,
    PHASES,
    READY_MARKER,
    RESERVED_NAMES,
    SERIES_FILE,
    SWEEP_FILE,
    file_names,
)
from prony_common.live import LIVE_FILE, WORK, is_held
from prony_common.profiles import PROFILE_FILE
from prony_prediction.design import MODEL_FILE

DEEPEST = 10
MOST_MODEL_FILES = 100
EARLIER = "earlier"
LOGS = "logs"
PASSED_OVER = ("node_modules", "__pycache__")
STANDARD = file_names()
MARKS = (SERIES_FILE, SWEEP_FILE, HISTORY_FILE, TUNING_FILE, PROFILE_FILE, READY_MARKER, STANDARD.records)
NOT_MODELS = {*STANDARD, *RESERVED_NAMES, *MARKS}


class Folder(NamedTuple):
    path: str
    files: dict[str, os.DirEntry[str]]
    folders: list[str]
    error: str = ""

    @property
    def summaries(self) -> list[str]:
        return summaries_in(sorted(self.files))

    @property
    def is_series(self) -> bool:
        return not OF_A_SERIES.isdisjoint([*self.files, *self.folders])

    @property
    def is_tuning(self) -> bool:
        return TUNING_FILE in self.files and SERIES_FILE not in self.files

    @property
    def may_be_models(self) -> list[str]:
        """`prony fit --save` takes any name."""
        names = [name for name in self.files.keys() - NOT_MODELS if name.endswith(".json")]
        names = [name for name in names if not NOT_SUMMARIES.search(name)]
        return sorted(names, key=lambda name: (name != MODEL_FILE, name))[:MOST_MODEL_FILES]

    def stamp(self, *names: str) -> Hashable:
        try:
            return self.error, *((name, (stat := self.files[name].stat()).st_ctime_ns, stat.st_size) for name in names)
        except OSError:
            return None


def look(path: str) -> Folder:
    try:
        with os.scandir(path) as found:
            entries = list(found)
    except FileNotFoundError:
        return Folder(path, {}, [])
    except OSError as error:
        return Folder(path, {}, [], f"It cannot be read: {error.strerror}.")
    files = {each.name: each for each in entries if each.is_file(follow_symlinks=False)}
    return Folder(path, files, sorted(each.name for each in entries if each.is_dir(follow_symlinks=False)))


def inside(folder: Folder, is_top: bool = False) -> list[str]:
    """A run's own `phases` and `logs` hold no other runs. Folders of those names elsewhere may."""
    names = [name for name in folder.folders if name[0] != "." and name not in PASSED_OVER]
    if PHASES in names and (PHASE_MANIFEST in folder.files or WORK in folder.folders or folder.summaries):
        names.remove(PHASES)
    if LOGS in names and not is_top and folder.summaries:
        names.remove(LOGS)
    return [f"{folder.path}/{name}" for name in names]


def with_runs(folder: Folder, depth: int = 0) -> Iterator[Folder]:
    if folder.summaries or folder.error:
        yield folder
    if depth >= DEEPEST:
        return
    for path in inside(folder):
        if not path.endswith(f"/{EARLIER}"):
            yield from with_runs(look(path), depth + 1)


def _first_search_in(aside: Folder) -> Folder | None:
    """A tuning that starts a setting again moves that setting's folder, and nothing else, to `earlier/TIME/`."""
    if aside.files or len(aside.folders) != 1 or Path(aside.path).parent.name != EARLIER:
        return None
    search = look(f"{aside.path}/{aside.folders[0]}")
    return search if SERVER_LOG in search.files and search.is_series else None


def _first_searches(tuning: Folder) -> list[Folder]:
    """Those that were moved aside after the tuning before this one was."""
    path = Path(tuning.path)
    is_aside = path.parent.name == EARLIER
    if not is_aside and EARLIER not in tuning.folders:
        return []
    earlier = look(str(path.parent if is_aside else path / EARLIER))
    searches = []
    for name in reversed(earlier.folders):
        if is_aside and name >= path.name:
            continue
        aside = look(f"{earlier.path}/{name}")
        if aside.is_tuning:
            break
        if search := _first_search_in(aside):
            searches.append(search)
    return searches


class ResultFolder:
    """A folder with all that belongs to it: its runs, and for a tuning its searches. `others` are the rest in it."""

    def __init__(self, folder: Folder, depth: int) -> None:
        self.folder = folder
        self.is_series = folder.is_series
        self.with_runs = [*with_runs(folder, depth if self.is_series else DEEPEST)]
        self.others = inside(folder, is_top=not depth) if depth < DEEPEST else []
        self.searches: list[ResultFolder] = []
        self.first_searches: list[ResultFolder] = []
        self.has_work = WORK in folder.folders
        self.is_running = self.has_work and is_held(Path(folder.path, WORK))
        self.is_tuning_now = False
        self.models = folder.may_be_models
        self._marks = [name for name in MARKS if name in folder.files]
        if self.is_series:
            self.others = [path for path in self.others if path.endswith(f"/{EARLIER}")]
        elif folder.is_tuning:
            self._take_searches(depth)
        elif _first_search_in(folder):  # its tuning has it
            self.others = []

    def _take_searches(self, depth: int) -> None:
        folders = [look(path) for path in self.others]
        self.searches = [ResultFolder(each, depth + 1) for each in folders if each.is_series]
        self.first_searches = [ResultFolder(each, depth + 1) for each in _first_searches(self.folder)]
        self.others = [each.path for each in folders if not each.is_series]
        self.others += (path for search in self.searches for path in search.others)
        # A tuning locks its own folder too, but a look at that lock could turn away a tuning that is starting.
        self.is_tuning_now = LOGS in self.folder.folders and is_held(Path(self.folder.path, LOGS))

    @property
    def holds_something(self) -> bool:
        return bool(self.with_runs or self._marks or self.has_work or self.is_series or self.models)

    @property
    def live_path(self) -> Path:
        return Path(self.folder.path, WORK, LIVE_FILE)

    def stamp(self) -> Hashable:
        return (
            self.is_running,
            self.is_tuning_now,
            self.has_work and self.live_path.exists(),
            self.folder.stamp(*self._marks, *self.models),
            *((each.path, each.stamp(*each.summaries)) for each in self.with_runs),
            *((each.folder.path, each.stamp()) for each in (*self.searches, *self.first_searches)),
        )

    def age(self) -> tuple[int, ...]:
        """Less for an original than for its copy. A copy may keep the time of writing, and a move keeps only that."""
        folder = self.with_runs[0] if self.with_runs else self.folder
        try:
            stat = folder.files[(folder.summaries or self._marks)[0]].stat()
        except (OSError, LookupError):
            return ()
        return stat.st_mtime_ns, f"/{EARLIER}/" not in folder.path, stat.st_ctime_ns
