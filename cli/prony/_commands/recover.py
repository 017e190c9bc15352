"""`prony recover`."""

from pathlib import Path

import msgspec
import uvloop

from prony._arguments import Parser
from prony._output.run import conclude
from prony._rig import Result
from prony._runner import Place
from prony_common.bus import LogGone
from prony_common.errors import PronyError
from prony_common.files import READY_MARKER
from prony_common.live import WORK
from prony_common.messages import Finished
from prony_common.plan import LOG_FORMAT
from prony_common.runlog import RunLog
from prony_common.service import Background
from prony_records.service import collect
from prony_results.store import verify
from prony_scheduler import artifacts


def _read(folder: Path) -> artifacts.Unfinished:
    path = folder / WORK / "run.json"
    try:
        unfinished = msgspec.json.decode(path.read_bytes(), type=artifacts.Unfinished)
    except (FileNotFoundError, NotADirectoryError):
        if (folder / READY_MARKER).exists():
            raise PronyError(f"The run in {folder} has its results, so there is nothing to recover.") from None
        raise PronyError(f"{folder} holds no unfinished run.", "Give the run's artifact folder.") from None
    except (OSError, msgspec.DecodeError) as error:
        raise PronyError(f"Cannot read {path}: {error}.") from None
    if unfinished.plan.log_format > LOG_FORMAT:
        raise PronyError(f"The log in {folder} is from a newer Prony.", "Recover it with that version.")
    return unfinished


async def _recover(place: Place, unfinished: artifacts.Unfinished, folder: Path) -> Finished:
    async with place.bus(folder, Background()) as bus:
        log = RunLog(bus, unfinished.plan)
        try:
            outcome = verify(await collect(log, folder, recovering=True), folder)
        except LogGone:
            raise PronyError(
                f"The run in {folder} left no log: it had not begun, or ran without nats-server."
            ) from None
        if outcome.summary:
            await log.remove()
        return outcome


def main(arguments: list[str]) -> int:
    parser = Parser("recover", "DIR", "Builds the results of a run that was cut off, from the log in its folder.")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the run's artifact folder")
    parser.add_argument("--bus", metavar="URL", help="where the run's --bus is now, if it has moved")
    parser.add_argument("-o", "--output", choices=("table", "json"), help="json prints only the summary")
    options = parser.read(arguments)
    unfinished = _read(options.folder)
    place = Place.prepare(options.bus or unfinished.bus)
    try:
        if not place.forker:
            raise PronyError("Reading a run's log needs nats-server.", "Put it on PATH.")
        artifacts.lock(options.folder)
        outcome = uvloop.run(_recover(place, unfinished, options.folder))
    finally:
        place.close()
    if not outcome.summary:
        raise PronyError(outcome.error or "", outcome.fix)
    artifacts.discard_work(options.folder)
    return conclude(
        Result(outcome.summary, str(options.folder), [], False), options.output, unfinished.max_error_rate, []
    )
