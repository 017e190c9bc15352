"""`prony cluster slurm`."""

from collections import Counter
from datetime import UTC, datetime

from msgspec.structs import replace

from prony._arguments import Parser
from prony._commands.cluster.cluster import time_or_age
from prony._output import terminal
from prony_telemetry.slurm import Slurm, read_slurm
from prony_telemetry.slurm_metrics import exposition

MAX_ROWS = 40


def _table(title: str, head: list[str], rows: list[list[object]], text_columns: tuple[int, ...]) -> None:
    terminal.print_heading(title + f" (the first {MAX_ROWS} of {len(rows):,})" * (len(rows) > MAX_ROWS))
    terminal.print_table([head, *([*map(str, row)] for row in rows[:MAX_ROWS])], text_columns) if rows else print(
        "None."
    )


def _print(slurm: Slurm, by: list[str], since: datetime) -> None:
    states = {
        state: [node for node in slurm.nodes if node.state == state]
        for state in sorted({node.state for node in slurm.nodes})
    }
    rows: list[list[object]] = [
        [
            state,
            len(own),
            *(sum(getattr(node, key) for node in own) for key in ("gpus", "gpus_used", "gpus_free")),
            "; ".join(sorted({node.reason for node in own} - {""}))[:80],
        ]
        for state, own in states.items()
    ]
    _table("Nodes", ["state", "nodes", "GPUs", "in use", "free", "reasons"], rows, (0, -1))
    jobs = Counter[tuple[str, ...]]()
    gpus = Counter[tuple[str, ...]]()
    for job in slurm.queue:
        jobs[key := (job.user, job.account, job.state, job.reason * (job.state == "PENDING"))] += 1
        gpus[key] += job.gpus
    rows = [[*key, jobs[key], count] for key, count in gpus.most_common()]
    _table("Queue", ["user", "account", "state", "reason", "jobs", "GPUs"], rows, (0, 1, 2, 3))
    _table(
        "GPU limits",
        ["of", "name", "for", "GPUs"],
        [[e.kind, e.name, e.scope, e.gpus] for e in slurm.limits],
        (0, 1, 2),
    )
    jobs = Counter()
    gpus = Counter()
    for usage in slurm.history:
        jobs[key := tuple(getattr(usage, name) for name in by)] += usage.jobs
        gpus[key] += usage.gpu_seconds
    rows = [[*key, jobs[key], f"{seconds / 3600:,.2f}"] for key, seconds in gpus.most_common()]
    _table(f"Jobs since {since.astimezone():%F %H:%M}", [*by, "jobs", "GPU hours"], rows, tuple(range(len(by))))
    terminal.print_facts(("Missing", gap) for gap in slurm.not_checked)


def slurm_command(arguments: list[str]) -> int:
    parser = Parser("cluster slurm", "[FLAG ...]", "Shows Slurm's nodes, GPUs, queue, limits and job history.")
    add = parser.add_argument
    add("--since", metavar="TIME", type=time_or_age, default="24h", help="of the history: a time, or an age (24h)")
    add("--until", metavar="TIME", type=time_or_age, default=datetime.now(UTC), help="default: now")
    add(
        "--by",
        action="append",
        choices=(keys := ("user", "account", "state")),
        help="of the history: user, account or state; default: all three",
    )
    for key in keys:
        add(f"--{key}", metavar="NAME", help="only such jobs")
    add("-o", "--output", choices=("table", "json", "prometheus"), help="table, json or prometheus")
    options = parser.read(arguments)
    slurm = read_slurm(options.since, options.until)

    def wanted(each: object) -> bool:
        return all(not (given := getattr(options, key)) or given.lower() == getattr(each, key).lower() for key in keys)

    slurm = replace(slurm, queue=[*filter(wanted, slurm.queue)], history=[*filter(wanted, slurm.history)])
    if options.output == "json":
        terminal.print_json(slurm)
    elif options.output == "prometheus":
        print(exposition(slurm).decode(), end="")
    else:
        _print(slurm, options.by or [*keys], options.since)
    return 0
