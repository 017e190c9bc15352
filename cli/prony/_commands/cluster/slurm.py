"""`prony cluster slurm`."""

from collections import Counter
from datetime import UTC, datetime

from msgspec.structs import replace

from prony._arguments import Parser
from prony._commands.cluster.flags import time_or_age
from prony._output import terminal
from prony_telemetry.slurm import Job, Node, Slurm, Usage, read_slurm
from prony_telemetry.slurm_metrics import exposition

MAX_ROWS = 40
JOB_FIELDS = ("user", "account", "state")


def _print_table(title: str, header: list[str], rows: list[list[object]], text_columns: tuple[int, ...]) -> None:
    if len(rows) > MAX_ROWS:
        title += f" (the first {MAX_ROWS} of {len(rows):,})"
    terminal.print_heading(title)
    if rows:
        terminal.print_table([header, *([*map(str, row)] for row in rows[:MAX_ROWS])], text_columns)
    else:
        print("None.")


def _node_rows(nodes: list[Node]) -> list[list[object]]:
    rows = list[list[object]]()
    for state in sorted({node.state for node in nodes}):
        members = [node for node in nodes if node.state == state]
        gpus = sum(node.gpus for node in members)
        used = sum(node.gpus_used for node in members)
        free = sum(node.gpus_free for node in members)
        reasons = "; ".join(sorted({node.reason for node in members if node.reason}))
        rows.append([state, len(members), gpus, used, free, reasons[:80]])
    return rows


def _queue_rows(queue: list[Job]) -> list[list[object]]:
    jobs = Counter[tuple[str, ...]]()
    gpus = Counter[tuple[str, ...]]()
    for job in queue:
        reason = job.reason if job.state == "PENDING" else ""
        key = (job.user, job.account, job.state, reason)
        jobs[key] += 1
        gpus[key] += job.gpus
    return [[*key, jobs[key], count] for key, count in gpus.most_common()]


def _history_rows(history: list[Usage], by: list[str]) -> list[list[object]]:
    jobs = Counter[tuple[str, ...]]()
    gpu_seconds = Counter[tuple[str, ...]]()
    for usage in history:
        key = tuple(getattr(usage, field) for field in by)
        jobs[key] += usage.jobs
        gpu_seconds[key] += usage.gpu_seconds
    return [[*key, jobs[key], f"{seconds / 3600:,.2f}"] for key, seconds in gpu_seconds.most_common()]


def _print(slurm: Slurm, by: list[str], since: datetime) -> None:
    _print_table("Nodes", ["state", "nodes", "GPUs", "in use", "free", "reasons"], _node_rows(slurm.nodes), (0, -1))
    _print_table(
        "Queue", ["user", "account", "state", "reason", "jobs", "GPUs"], _queue_rows(slurm.queue), (0, 1, 2, 3)
    )
    limits: list[list[object]] = [[each.kind, each.name, each.scope, each.gpus] for each in slurm.limits]
    _print_table("GPU limits", ["kind", "name", "scope", "GPUs"], limits, (0, 1, 2))
    title = f"Jobs since {since.astimezone():%F %H:%M}"
    _print_table(title, [*by, "jobs", "GPU hours"], _history_rows(slurm.history, by), tuple(range(len(by))))
    terminal.print_facts(("Missing", gap) for gap in slurm.not_checked)


def slurm_command(arguments: list[str]) -> int:
    parser = Parser("cluster slurm", "[FLAG ...]", "Shows Slurm's nodes, GPUs, queue, limits and job history.")
    add = parser.add_argument
    add(
        "--since",
        metavar="TIME",
        type=time_or_age,
        default="24h",
        help="Start of the history, as a time or an age. Default: 24h.",
    )
    add(
        "--until", metavar="TIME", type=time_or_age, default=datetime.now(UTC), help="End of the history. Default: now."
    )
    add("--by", action="append", choices=JOB_FIELDS, help="Group the history by this; repeatable. Default: all three.")
    for field in JOB_FIELDS:
        add(f"--{field}", metavar="NAME", help=f"Show only the jobs with this {field}.")
    add("-o", "--output", choices=("table", "json", "prometheus"), help="Output format. Default: table.")
    options = parser.read(arguments)
    filters = {field: getattr(options, field).lower() for field in JOB_FIELDS if getattr(options, field)}

    def is_wanted(job: Job | Usage) -> bool:
        return all(getattr(job, field).lower() == value for field, value in filters.items())

    slurm = read_slurm(options.since, options.until)
    slurm = replace(slurm, queue=[*filter(is_wanted, slurm.queue)], history=[*filter(is_wanted, slurm.history)])
    if options.output == "json":
        terminal.print_json(slurm)
    elif options.output == "prometheus":
        print(exposition(slurm).decode(), end="")
    else:
        _print(slurm, options.by or [*JOB_FIELDS], options.since)
    return 0
