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
from prony_plan.submission import Offer
from prony_plan.validation import one_of
from prony_scheduler.service import RUN_SERVICES, Scheduler
from prony_scheduler.submissions import Submissions
from prony_worker.counts import GroupCounts

NAMES = [SCHEDULER, *RUN_SERVICES]
SHUTDOWN_LIMIT_S = 5


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("service", "NAME --bus URL [FLAG ...]", "Runs one service until it is told to stop.")
    add = parser.add_argument
    add("name", metavar="NAME", help=f"One of {', '.join(NAMES)}.")
    add(
        "--bus",
        metavar="URL",
        default=os.environ.get("PRONY_BUS"),
        help="The NATS server. Default: PRONY_BUS. Put its token in PRONY_BUS_TOKEN.",
    )
    add("--host", default="127.0.0.1", help="The address for /healthz, /readyz and /metrics. Default: 127.0.0.1.")
    add("--port", type=port, default=0, help="Their port. Default: a free one, which is logged.")
    add(
        "--results-dir",
        metavar="DIR",
        type=Path,
        default=Path("artifacts"),
        help="Where runs are stored. Default: artifacts.",
    )
    add(
        "--log-level",
        metavar="LEVEL",
        type=str.lower,
        choices=LOG_LEVELS,
        default="info",
        help=f"Choices: {', '.join(LOG_LEVELS)}. Default: info.",
    )
    add = parser.add_argument_group(WORKER_GROUP_MANAGER).add_argument
    add("--workers", metavar="N", type=positive, help="Number of worker processes. Default: one per core.")
    add("--once", action="store_true", help="Exit after one run.")
    add = parser.add_argument_group(SCHEDULER, "What a submitted config may read. By default, nothing.").add_argument
    add(
        "--offer-dir",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="The files in this folder. It can be repeated.",
    )
    add(
        "--offer-env",
        metavar="NAME",
        action="append",
        default=[],
        help="This environment variable, as ${NAME}. It can be repeated.",
    )
    add("--offer-hub", action="store_true", help="Tokenizers and data sets from Hugging Face, with this host's token.")
    options = parser.read(arguments)
    one_of(options.name, NAMES, "The service's name")
    if not options.bus:
        raise UsageError("A service needs a bus.", "Add --bus nats://HOST:4222.")
    if (options.workers or options.once) and options.name != WORKER_GROUP_MANAGER:
        raise UsageError(f"--workers and --once are for the {WORKER_GROUP_MANAGER}.", "Leave them out.")
    _check_offer(options)
    return options


def _check_offer(options: argparse.Namespace) -> None:
    if (options.offer_dir or options.offer_env or options.offer_hub) and options.name != SCHEDULER:
        raise UsageError(f"--offer-dir, --offer-env and --offer-hub are for the {SCHEDULER}.", "Leave them out.")
    for folder in options.offer_dir:
        if not folder.is_dir():
            raise UsageError(f"--offer-dir: {folder} is not a folder.", "Check the path.")
    for name in options.offer_env:
        if name not in os.environ:
            shown = name if name.isidentifier() and name.isupper() else "a variable"  # anything else may be a secret
            raise UsageError(f"--offer-env names {shown}, which is not set.", "Export it, and give only its name.")


async def _schedule(service: Service, options: argparse.Namespace, url: str) -> None:
    offer = Offer([str(folder.absolute()) for folder in options.offer_dir], options.offer_env, options.offer_hub)
    submissions = Submissions(service, options.bus, str(options.results_dir), offer)
    await submissions.serve(Scheduler(service), lambda: service.announce(url))


async def _work(service: Service, options: argparse.Namespace, site: wiring.Site, forker: Forker | None) -> None:
    if forker:
        service.registry.register(GroupCounts())
        try:
            await wiring.fork_workers(forker, site, range(options.workers or usable_cores()), None, options.once)
        finally:
            await forker.terminate(SHUTDOWN_LIMIT_S)
    else:
        await wiring.run_services(options.results_dir, None)[options.name](service)


def main(arguments: list[str]) -> int:
    options = _options(arguments)
    setproctitle(f"prony service {options.name}")
    site = wiring.Site(options.bus, options.log_level)
    forker = Forker(wiring.import_forked_services) if options.name == WORKER_GROUP_MANAGER else None

    from prony_common.web import listen, monitoring_app, serve_http

    async def serve() -> None:
        listener, url = listen(options.host, options.port)
        async with connected(options.bus) as bus, Service(options.name, bus) as service:
            if options.name == SCHEDULER:
                work = _schedule(service, options, url)
            else:
                await service.announce(url)
                work = _work(service, options, site, forker)
            await race(work, serve_http(monitoring_app(service.health, service.metrics), listener))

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
