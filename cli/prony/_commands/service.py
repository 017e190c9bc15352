"""`prony service`."""

import argparse
import os
import signal
from pathlib import Path

import uvloop
from setproctitle import setproctitle

from prony._arguments import LOG_LEVELS, Parser, port, positive
from prony._launch import wiring
from prony_common.bus.jetstream import connected
from prony_common.errors import UsageError
from prony_common.machine import usable_cores
from prony_common.observe import flush_traces
from prony_common.processes import Forker, until_signalled
from prony_common.service import SCHEDULER, WORKER_GROUP_MANAGER, Service, race
from prony_common.subjects import SHARED_NAMESPACE, Subjects
from prony_plan.validation import one_of
from prony_scheduler.service import RUN_SERVICES, Scheduler
from prony_worker.counts import GroupCounts

NAMES = [SCHEDULER, *RUN_SERVICES]
SHUTDOWN_LIMIT_S = 5


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("service", "NAME --bus URL [FLAG ...]", "Runs one service until it is told to stop.")
    add = parser.add_argument
    add("name", metavar="NAME", help=", ".join(NAMES))
    add(
        "--bus",
        metavar="URL",
        default=os.environ.get("PRONY_BUS"),
        help="or PRONY_BUS; a token goes in PRONY_BUS_TOKEN",
    )
    add("--host", default="127.0.0.1", help="where /healthz, /readyz and /metrics are served (127.0.0.1)")
    add("--port", type=port, default=0, help="default: a free one, which is logged")
    add("--results-dir", metavar="DIR", type=Path, default=Path("artifacts"), help="where runs are stored (artifacts)")
    add("--workers", metavar="N", type=positive, help="worker processes (one a core)")
    add("--once", action="store_true", help="workers leave after one run")
    add("--log-level", metavar="LEVEL", type=str.lower, choices=LOG_LEVELS, default="info", help=", ".join(LOG_LEVELS))
    options = parser.read(arguments)
    one_of(options.name, NAMES, "The service's name")
    if not options.bus:
        raise UsageError("A service needs a bus.", "Add --bus nats://HOST:4222.")
    if (options.workers or options.once) and options.name != WORKER_GROUP_MANAGER:
        raise UsageError(f"--workers and --once are for the {WORKER_GROUP_MANAGER}.", "Leave them out.")
    return options


async def _work(service: Service, options: argparse.Namespace, site: wiring.Site, forker: Forker | None) -> None:
    if forker:
        service.registry.register(GroupCounts())
        try:
            await wiring.fork_workers(forker, site, range(options.workers or usable_cores()), None, options.once)
        finally:
            await forker.terminate(SHUTDOWN_LIMIT_S)
    elif options.name == SCHEDULER:
        await Scheduler(service).serve(Subjects(SHARED_NAMESPACE, "*"))
    else:
        await wiring.run_services(options.results_dir, None)[options.name](service)


def main(arguments: list[str]) -> int:
    options = _options(arguments)
    setproctitle(f"prony service {options.name}")
    site = wiring.Site(options.bus, options.log_level)
    forker = Forker() if options.name == WORKER_GROUP_MANAGER else None

    from prony_common.web import listen, monitoring_app, serve_http

    async def serve() -> None:
        listener, url = listen(options.host, options.port)
        async with connected(options.bus) as bus, Service(options.name, bus) as service:
            service.log.info("listening", url=url)
            await race(
                _work(service, options, site, forker),
                serve_http(monitoring_app(service.health, service.metrics), listener),
            )

    async def serve_until_stopped() -> None:
        await race(until_signalled(signal.SIGINT, signal.SIGTERM), serve())

    site.start_logs()
    try:
        uvloop.run(serve_until_stopped())
    finally:
        if forker:
            forker.kill()
        flush_traces()
    return 0
