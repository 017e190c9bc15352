"""The local launcher: a process for each service, started again if it dies."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path

import structlog

from prony_common.errors import PronyError
from prony_common.messages import Stop
from prony_common.processes import Forker, ProcessMain, describe_exit
from prony_common.runlog import RunLog

MAX_RESTARTS = 5
DISK_CHECK_S = 0.1
LOW_DISK_BYTES = 16 << 20
FULL_DISK_BYTES = 64 << 10


async def keep_alive(forker: Forker, title: str, target: Callable[[str | None], ProcessMain]) -> None:
    """Returns when the process has done its work. `target` is told how the one before it died."""
    death = None
    for _ in range(1 + MAX_RESTARTS):
        if (status := await forker.run(f"prony {title}", target(death))) == 0:
            return
        death = describe_exit(status)
        structlog.get_logger().warning("a process died", process=title, how=death)
    raise PronyError(f"The {title} died {1 + MAX_RESTARTS} times; the last time it {death}.", "Its log says more.")


def _free_bytes(folder: Path) -> int:
    try:
        return shutil.disk_usage(folder).free
    except FileNotFoundError:
        raise PronyError(f"The folder {folder} was removed during the run.", "Run it again.") from None
    except OSError as error:
        raise PronyError(f"The folder {folder} cannot be reached: {error.strerror}.", "Check its disk.") from None


async def watch_disk(log: RunLog, folder: Path) -> None:
    """Stops the load while there is still room for the results."""
    stopping = None
    while (free := _free_bytes(folder)) > FULL_DISK_BYTES:
        if free < LOW_DISK_BYTES and not stopping:
            reason = f"The disk of {folder} is nearly full, so the load was stopped. Make room and run again."
            stopping = asyncio.create_task(log.append(Stop(reason)))
        await asyncio.sleep(DISK_CHECK_S)
    raise PronyError(f"The disk of {folder} is full.", "Make room there.")
