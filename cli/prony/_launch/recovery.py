"""Builds a cut-off run's results and verifies them: the work of two services, without starting them."""

from pathlib import Path

from prony._launch.local import LocalBus
from prony_analysis.runs import Summary
from prony_common.bus import LogGone
from prony_common.errors import PronyError
from prony_common.plan import Plan
from prony_common.runlog import RunLog
from prony_common.service import Background
from prony_records.recovery import log_on_bus, recover
from prony_results.store import verify

REASON = "The run was cut off, and these results were recovered from its log."


async def recover_from_bus(local: LocalBus, plan: Plan, folder: Path) -> Summary:
    async with local.connect(folder, Background()) as bus:
        log = RunLog(bus, plan)
        try:
            finished = verify(await recover(await log_on_bus(log, folder), folder, REASON), folder)
        except LogGone:
            cause = f"The run in {folder} left no log: it had not begun, or ran without nats-server."
            raise PronyError(cause) from None
        if not finished.summary:
            raise PronyError(finished.error or "", finished.fix)
        await log.remove()
        return finished.summary
