"""The artifact folder: one run at a time, and no earlier run overwritten."""

import fcntl
import os
import re
import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import msgspec

from prony_common.errors import PronyError
from prony_common.files import PHASE_MANIFEST, PHASES, READY_MARKER, file_names, write_atomically
from prony_common.plan import Endpoint, Phase, Plan

WORK = ".run"
LOG_FILE = "logs/prony.log"
SERVICES = {"messages": "anthropic", "huggingface_generate": "huggingface", "template": "custom", "raw": "custom"}
OTHER_FILES = (READY_MARKER, PHASE_MANIFEST, PHASES, LOG_FILE, WORK)


class Unfinished(msgspec.Struct):
    """What `prony recover` needs besides the log. `bus` is None for a private one."""

    plan: Plan
    bus: str | None
    max_error_rate: float


def default_folder(endpoint: Endpoint, phase: Phase) -> Path:
    model = re.sub(r"[^\w.-]", "_", endpoint.models[0]).lstrip(".")[:100] + ("_multi" if endpoint.models[1:] else "")
    load = [f"concurrency{phase.concurrency}"] if phase.concurrency else []
    load += [f"request_rate{phase.rate}"] if phase.rate else []
    load += ["fixed_schedule"] if phase.replay else []
    return Path("artifacts", "-".join([model, SERVICES.get(endpoint.type, "openai"), endpoint.type, *load]))


def _unwritable(folder: Path, error: OSError) -> PronyError:
    return PronyError(f"Cannot write in {folder}: {error.strerror}.", "Choose another folder with --artifact-dir.")


def check_writable(folder: Path) -> None:
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
            trial.write(bytes(4096))
    except OSError as error:
        raise _unwritable(folder, error) from None


def lock(folder: Path) -> None:
    """Holds until this process ends."""
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise PronyError(
            f"A run is in progress in {folder}.", "Wait for it, or choose another --artifact-dir."
        ) from None
    except OSError:
        return  # some network file systems have no locks


def claim(folder: Path, unfinished: Unfinished, note: Callable[[str], None]) -> None:
    """An earlier run moves aside, so that scripts find the newest one where they expect it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock(folder)
        if earlier := [
            name for name in (*file_names(unfinished.plan.export.prefix), *OTHER_FILES) if (folder / name).exists()
        ]:
            when = datetime.fromtimestamp((folder / earlier[0]).stat().st_mtime)
            aside = folder / "earlier" / f"{when:%Y%m%d-%H%M%S}-{unfinished.plan.run[:4]}"
            for name in earlier:
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).rename(aside / name)
            note(f"The earlier run in this folder was moved to {aside}.")
        (folder / LOG_FILE).parent.mkdir(exist_ok=True)
        (folder / WORK).mkdir()
        write_atomically(folder / WORK / "run.json", msgspec.json.encode(unfinished))
    except OSError as error:
        raise _unwritable(folder, error) from None
