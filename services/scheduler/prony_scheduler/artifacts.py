"""The artifact folder: one run at a time, and no earlier run overwritten."""

import fcntl
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec

from prony_common.errors import PronyError
from prony_common.files import PHASE_MANIFEST, PHASES, READY_MARKER, file_names, write_atomically
from prony_common.live import WORK
from prony_common.plan import Endpoint, Phase, Plan

LOG_FILE = "logs/prony.log"
SERVICES = {"messages": "anthropic", "huggingface_generate": "huggingface", "template": "custom", "raw": "custom"}
OTHER_FILES = (READY_MARKER, PHASE_MANIFEST, PHASES, LOG_FILE, WORK)


class Unfinished(msgspec.Struct):
    """What `prony recover` needs besides the log. `bus` is None for a private one."""

    plan: Plan
    bus: str | None
    max_error_rate: float


def load_words(phase: Phase) -> list[str]:
    load = [f"concurrency{phase.concurrency}"] if phase.concurrency else []
    load += [f"request_rate{phase.rate}"] if phase.rate else []
    return load + (["fixed_schedule"] if phase.replay else [])


def default_folder(endpoint: Endpoint, load: list[str]) -> Path:
    model = re.sub(r"[^\w.-]", "_", endpoint.models[0]).lstrip(".")[:100] + ("_multi" if endpoint.models[1:] else "")
    return Path(
        "artifacts",
        "-".join(
            [
                model,
                SERVICES.get(endpoint.type, "openai"),
                endpoint.type,
                *(re.sub(r"[^\w.-]", "_", word) for word in load),
            ]
        ),
    )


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


def move_aside(folder: Path, names: Iterable[str], note: Callable[[str], None]) -> None:
    """Scripts then find the newest results where they expect them, and none is overwritten."""
    if earlier := [name for name in dict.fromkeys(names) if (folder / name).exists()]:
        when = datetime.fromtimestamp((folder / earlier[0]).stat().st_mtime)
        aside = folder / "earlier" / f"{when:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        for name in earlier:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(aside / name)
        note(f"The earlier results in this folder were moved to {aside}.")


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Within it, move aside what is in the way."""
    with writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock(folder)
        yield
        (folder / LOG_FILE).parent.mkdir(exist_ok=True)
        (folder / WORK).mkdir()


def discard_work(folder: Path) -> None:
    shutil.rmtree(folder / WORK, ignore_errors=True)


def run_files(plan: Plan) -> list[str]:
    return [*file_names(plan.export.prefix), *OTHER_FILES]


def claim_for_run(
    folder: Path, plan: Plan, bus: str | None, max_error_rate: float, note: Callable[[str], None]
) -> None:
    from prony_common.bus.jetstream import public_address

    with claiming(folder):
        move_aside(folder, run_files(plan), note)
    with writing_in(folder):
        unfinished = Unfinished(plan, bus and public_address(bus), max_error_rate)
        write_atomically(folder / WORK / "run.json", msgspec.json.encode(unfinished))
