"""Slurm's nodes, queue, limits and history, from its own commands. Their --json changes between releases."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from prony_common.errors import PronyError, printable

LIMIT_S = 60
COMMAND_COUNT = 5
# Free text comes last, or not at all: it may hold the separator.
SINFO = ("NodeList", "StateLong", "Gres", "GresUsed", "Partition", "Reason")
SQUEUE = ("JobID", "UserName", "Account", "Partition", "State", "tres-alloc", "Reason")
SACCT = ("JobID", "User", "Account", "State", "ElapsedRaw", "AllocTRES")
QOS = ("Name", "GrpTRES", "MaxTRESPU", "MaxTRESPA", "MaxTRES")
ASSOCIATIONS = ("Account", "User", "GrpTRES", "MaxTRES")
SCOPES = {"GrpTRES": "in all", "MaxTRESPU": "each user", "MaxTRESPA": "each account", "MaxTRES": "each job"}
IN_SERVICE = re.compile(r"(idle|mix|alloc|comp)[a-z]*[~#+-]?")
Row = dict[str, str]


class Node(Struct):
    name: str
    state: str
    partitions: list[str]
    gpus: int
    gpus_used: int
    gpus_free: int
    reason: str


class Job(Struct):
    """A pending job's `gpus` are those that it asks for."""

    id: str
    user: str
    account: str
    partition: str
    state: str
    gpus: int
    reason: str


class Usage(Struct):
    user: str
    account: str
    state: str
    jobs: int = 0
    gpu_seconds: int = 0


class Limit(Struct):
    kind: str
    name: str
    scope: str
    gpus: int


class Slurm(Struct):
    nodes: list[Node] = []
    queue: list[Job] = []
    limits: list[Limit] = []
    history: list[Usage] = []
    not_checked: list[str] = []


def rows_in(text: str, fields: tuple[str, ...]) -> Iterator[Row]:
    """If the first line is a header, it replaces `fields`."""
    lines = [line for line in text.splitlines() if "|" in line]
    first = tuple(cell.strip() for cell in lines[0].split("|")) if lines else ()
    if fields[0] in first and any(field in first for field in fields[1:]):
        fields = first
        lines = lines[1:]
    for line in lines:
        cells = line.split("|", len(fields) - 1)
        if len(cells) == len(fields):
            yield defaultdict(str, zip(fields, (printable(cell).strip(" |") for cell in cells), strict=True))


def gpus_in_tres(tres: str) -> int:
    """gres/gpu:a100=2 repeats the GPUs of gres/gpu=2."""
    counts = dict(re.findall(r"gres/gpu(:[^=,]+)?=(\d+)", tres))
    return int(counts[""]) if "" in counts else sum(map(int, counts.values()))


def gpus_in_gres(gres: str) -> int:
    return sum(map(int, re.findall(r"(?:^|,)(?:gres/)?gpu:(?:[^:,]*:)?(\d+)(?=,|$)", re.sub(r"\([^)]*\)", "", gres))))


def nodes_in(text: str) -> list[Node]:
    """A node is listed once for each of its partitions."""
    nodes: dict[str, Node] = {}
    for row in rows_in(text, SINFO):
        gpus = gpus_in_gres(row["Gres"])
        used = gpus_in_gres(row["GresUsed"])
        state = row["StateLong"]
        free = max(0, gpus - used) if IN_SERVICE.fullmatch(state) else 0
        reason = "" if row["Reason"] == "none" else row["Reason"]
        node = Node(row["NodeList"], state, [], gpus, used, free, reason)
        nodes.setdefault(node.name, node).partitions.append(row["Partition"].rstrip("*"))
    return list(nodes.values())


def queue_in(text: str) -> list[Job]:
    return [
        Job(
            row["JobID"],
            row["UserName"],
            row["Account"],
            row["Partition"],
            row["State"],
            gpus_in_tres(row["tres-alloc"]),
            row["Reason"],
        )
        for row in rows_in(text, SQUEUE)
    ]


def history_in(text: str, fields: tuple[str, ...] = SACCT) -> list[Usage]:
    usages: dict[tuple[str, str, str], Usage] = {}
    for row in rows_in(text, fields):
        if "." in row["JobID"]:  # a job's step, which would count it again
            continue
        key = row["User"], row["Account"], row["State"].partition(" ")[0]
        usage = usages.setdefault(key, Usage(*key))
        usage.jobs += 1
        if row["ElapsedRaw"].isdecimal():
            usage.gpu_seconds += gpus_in_tres(row["AllocTRES"]) * int(row["ElapsedRaw"])
    return sorted(usages.values(), key=lambda usage: (-usage.gpu_seconds, -usage.jobs))


def limits_in(text: str, fields: tuple[str, ...]) -> Iterator[Limit]:
    for row in rows_in(text, fields):
        if fields is QOS:
            kind = "qos"
        elif row["User"]:
            kind = "user"
        else:
            kind = "account"
        name = row["Name"] or "/".join(filter(None, [row["Account"], row["User"]]))
        for key, scope in SCOPES.items():
            if "gres/gpu" in row[key]:
                yield Limit(kind, name, scope, gpus_in_tres(row[key]))


def _run(command: tuple[str, ...], failures: list[str]) -> str:
    """The command's output. If it fails, the reason is added to `failures`."""
    # These variables would change the output's format.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_", "SACCT_"))}
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=LIMIT_S, env=env)
        if not done.returncode and (done.stdout or "error:" not in done.stderr):  # sacct fails with exit code 0
            return done.stdout
        why = printable(done.stderr.strip().rpartition("\n")[2][:300]) or f"exit code {done.returncode}"
    except OSError:
        why = "it is not on PATH"
    except subprocess.TimeoutExpired:
        why = f"no answer in {LIMIT_S} s"
    failures.append(f"{' '.join(word for word in command[:3] if word.isalpha())}: {why}")
    return ""


def _wide_columns(fields: tuple[str, ...]) -> str:
    """A format for sinfo and squeue, which would otherwise cut each column to 20 characters."""
    return "|,".join(f"{field}:256" for field in fields)


def read_slurm(since: datetime, until: datetime) -> Slurm:
    """A command that fails is listed. Times are clipped to the window, and a requeued job counts each run."""
    slurm = Slurm()

    def output(*command: str) -> str:
        return _run(command, slurm.not_checked)

    slurm.nodes = nodes_in(output("sinfo", "-h", "-N", "-a", "-O", _wide_columns(SINFO)))
    slurm.queue = queue_in(output("squeue", "-h", "-a", "-r", "-O", _wide_columns(SQUEUE)))
    for table, fields in (("qos", QOS), ("assoc", ASSOCIATIONS)):
        slurm.limits += limits_in(output("sacctmgr", "show", table, f"format={','.join(fields)}", "-n", "-P"), fields)
    window = ["-S", f"{since.astimezone():%Y-%m-%dT%H:%M:%S}", "-E", f"{until.astimezone():%Y-%m-%dT%H:%M:%S}"]
    slurm.history = history_in(
        output("sacct", "-a", "-X", "-D", "-T", "-n", "-P", "--noconvert", *window, "-o", ",".join(SACCT))
    )
    if len(slurm.not_checked) == COMMAND_COUNT:
        raise PronyError(
            f"Slurm cannot be read: {slurm.not_checked[0]}.", "Run this on a login node of the Slurm cluster."
        )
    return slurm
