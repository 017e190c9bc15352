"""Runs the benchmark in a config file with the libraries and the services alone, and prints its result."""

import asyncio
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import msgspec
import yaml

from prony_common.bus.memory import MemoryBus
from prony_common.observe import configure_logs
from prony_common.service import Background, Service, race
from prony_common.subjects import Subjects
from prony_plan.checking import check
from prony_plan.loader import benchmark_from_document
from prony_records import service as records
from prony_results import service as sidecar
from prony_scheduler.benchmarks import run_benchmark
from prony_scheduler.observer import Observer
from prony_scheduler.service import Scheduler
from prony_scheduler.session import Session
from prony_telemetry import service as telemetry
from prony_timing import service as timing
from prony_worker import service as worker

OWNER = "test"


class InThisProcess:
    one_process = True

    @asynccontextmanager
    async def start(self, folder):
        bus, jobs = MemoryBus(), Background()
        services = [
            timing.serve,
            telemetry.serve,
            partial(records.serve, results=folder),
            partial(sidecar.serve, results=folder),
            partial(worker.serve, name="worker", number=0, once=False, replaces=None, results=folder),
        ]
        for number, serve in enumerate(services):
            jobs.start(serve(Service(f"service-{number}", bus), owner=OWNER))
        self.services = asyncio.create_task(jobs.watch())
        yield bus
        self.services.cancel()

    async def attend(self, bus, plan):
        async def lose_a_service():
            await asyncio.shield(self.services)

        scheduler = Scheduler(Service("scheduler", bus), open_to=[], owner=OWNER)
        await race(scheduler.serve(Subjects(plan.namespace, plan.run)), lose_a_service())


configure_logs(sys.stderr, "error")
checked = check(benchmark_from_document(yaml.safe_load(Path(sys.argv[1]).read_text())))
result = run_benchmark(checked, Session(InThisProcess()), Observer())
imported = [name for name in ("prony", "argparse", "rich") if name in sys.modules]
sys.stdout.buffer.write(msgspec.json.encode({"result": result, "imported": imported}))
