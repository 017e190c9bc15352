"""The artifact folder: one run at a time, and no earlier run overwritten."""

import fcntl
import os
import re
import secrets
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

import msgspec

from prony_analysis.search import HISTORY_FILE
from prony_analysis.sweeps import STATE_FORMAT, SeriesState
from prony_common.errors import PronyError
from prony_common.files import (
    MLFLOW_FILE,
    OUTPUTS_FILE,
    PHASE_MANIFEST,
    PHASES,
    READY_MARKER,
    REPORTS,
    SERIES_FILE,
    file_names,
    kernel_profile_name,
    write_atomically,
)
from prony_common.live import WORK
from prony_common.plan import LOG_FORMAT, Endpoint, Phase, Plan

DEFAULT_PARENT = "artifacts"
LOG_FILE = "logs/prony.log"
UNFINISHED_FILE = f"{WORK}/run.json"
SERVICES = {"messages": "anthropic", "huggingface_generate": "huggingface", "template": "custom", "raw": "custom"}
OTHER_FILES = (READY_MARKER, PHASE_MANIFEST, PHASES, LOG_FILE, WORK, OUTPUTS_FILE, MLFLOW_FILE, *REPORTS)


class Unfinished(msgspec.Struct):
    """What `prony recover` needs besides the log. `bus` is None for a private one."""

    plan: Plan
    bus: str | None
    max_error_rate: float


def load_words(phase: Phase) -> list[str]:
    words = []
    if phase.concurrency:
        words.append(f"concurrency{phase.concurrency}")
    if phase.rate:
        words.append(f"request_rate{phase.rate}")
    if phase.replay:
        words.append("fixed_schedule")
    return words


def default_folder(endpoint: Endpoint, words: list[str]) -> Path:
    """As AIPerf names it."""
    model = re.sub(r"[^\w.-]", "_", endpoint.models[0]).lstrip(".")[:100]
    if len(endpoint.models) > 1:
        model += "_multi"
    safe_words = [re.sub(r"[^\w.-]", "_", word) for word in words]
    return Path(DEFAULT_PARENT, "-".join([model, SERVICES.get(endpoint.type, "openai"), endpoint.type, *safe_words]))


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Choose another folder with --artifact-dir."
        raise PronyError(f"Cannot write in {folder}: {error.strerror}.", fix) from None


def check_writable(folder: Path) -> None:
    with writing_in(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
            trial.write(bytes(4096))


def lock(folder: Path, until: ExitStack | None = None) -> None:
    """Holds until the stack is closed, or else until this process ends."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        if until is not None:
            until.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        fix = "Wait for it, or choose another --artifact-dir."
        raise PronyError(f"A run is in progress in {folder}.", fix) from None
    except OSError:
        return  # some network file systems have no locks


def move_aside(folder: Path, names: Iterable[str], note: Callable[[str], None]) -> None:
    """Scripts then find the newest results where they expect them, and none is overwritten."""
    if earlier := [name for name in dict.fromkeys(names) if (folder / name).exists()]:
        when = datetime.fromtimestamp((folder / earlier[0]).stat().st_mtime)
        aside = folder / "earlier" / f"{when:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        for name in earlier:
            if not (folder / name).parent.resolve().is_relative_to(folder.resolve()) and name != LOG_FILE:
                continue  # a link leads to what is not ours to move
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(aside / name)
        note(f"The earlier results in this folder were moved to {aside}.")
        if (aside / UNFINISHED_FILE).exists():
            note(f"That run was cut off. To get its results: prony recover {shlex.quote(str(aside))}")


@contextmanager
def claiming(folder: Path, until: ExitStack | None = None) -> Iterator[None]:
    """Within it, move aside what is in the way."""
    with writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock(folder, until)
        yield
        (folder / LOG_FILE).parent.mkdir(exist_ok=True)
        (folder / WORK).mkdir()


def discard_work(folder: Path) -> None:
    shutil.rmtree(folder / WORK, ignore_errors=True)


def run_files(plan: Plan) -> list[str]:
    names = file_names(plan.export.prefix)
    return [*names, kernel_profile_name(names), *OTHER_FILES]


def series_state(folder: Path) -> SeriesState:
    """Of the sweep or the search in this folder. It is empty if there is none."""
    try:
        state = msgspec.json.decode((folder / SERIES_FILE).read_bytes(), type=SeriesState)
    except (FileNotFoundError, msgspec.DecodeError):
        return SeriesState()
    return state if state.format_version == STATE_FORMAT else SeriesState()


def series_files(folder: Path) -> list[str]:
    # The state is a file that anyone may have edited, so only plain names are taken from it.
    entries = series_state(folder).entries
    own = [entry for entry in entries if entry == Path(entry).name and entry not in ("", "..", "earlier")]
    return [SERIES_FILE, HISTORY_FILE, *own]


def claim_for_run(
    folder: Path,
    plan: Plan,
    bus: str | None,
    note: Callable[[str], None],
    until: ExitStack,
    more: Iterable[str] = (),
) -> None:
    """`more` are further files that the run will write."""
    from prony_common.bus.jetstream import public_address

    with claiming(folder, until):
        move_aside(folder, [*run_files(plan), *series_files(folder), *more], note)
    with writing_in(folder):
        unfinished = Unfinished(plan, bus and public_address(bus), plan.max_error_rate)
        write_atomically(folder / UNFINISHED_FILE, msgspec.json.encode(unfinished))


def read_unfinished(folder: Path) -> Unfinished:
    path = folder / UNFINISHED_FILE
    try:
        unfinished = msgspec.json.decode(path.read_bytes(), type=Unfinished)
    except (FileNotFoundError, NotADirectoryError):
        if moved := max(folder.glob(f"earlier/*/{UNFINISHED_FILE}"), default=None):
            place = Path(folder, *moved.relative_to(folder).parts[:2])
            fix = f"Run: prony recover {shlex.quote(str(place))}"
            raise PronyError(f"The run that was cut off is no longer in {folder}: a later one moved it.", fix) from None
        if (folder / READY_MARKER).exists():
            raise PronyError(f"The run in {folder} has its results, so there is nothing to recover.") from None
        if (folder / SERIES_FILE).exists():
            cause = f"{folder} holds a sweep or a search, whose runs are not recovered."
            raise PronyError(cause, "Run the same command again. A sweep resumes where it stopped.") from None
        raise PronyError(f"{folder} holds no unfinished run.", "Give the run's artifact folder.") from None
    except (OSError, msgspec.DecodeError) as error:
        raise PronyError(f"Cannot read {path}: {error}.") from None
    if unfinished.plan.log_format > LOG_FORMAT:
        raise PronyError(f"The log in {folder} is from a newer Prony.", "Recover it with that version.")
    # An older plan does not hold the limit itself.
    unfinished.plan = msgspec.structs.replace(unfinished.plan, max_error_rate=unfinished.max_error_rate)
    return unfinished
