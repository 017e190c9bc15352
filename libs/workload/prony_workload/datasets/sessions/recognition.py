"""Tells a file of sessions from the other inputs by the keys at its start, without decoding all of it."""

import re
from contextlib import suppress
from pathlib import Path

from prony_common.errors import UsageError
from prony_common.text import decoded
from prony_workload.datasets.account import Account
from prony_workload.datasets.layouts import opened
from prony_workload.datasets.sessions.documents import PARQUET, documents

HEAD_BYTES = 1 << 20
DATA_SUFFIXES = {".json", ".jsonl", ".ndjson", ".parquet"}
# A text within JSON cannot match, since its quotes are escaped.
SIGNATURES = (
    ("prony-trace", r'"format"\s*:\s*"prony-trace"'),
    ("weka", r'"requests"\s*:\s*\[', r'"hash_id_scope"\s*:'),
    ("weka", r'"requests"\s*:\s*\[', r'"t"\s*:', r'"in"\s*:', r'"out"\s*:'),
    ("otel", r'"(resourceSpans|scopeSpans|instrumentationLibrarySpans)"\s*:\s*\['),
    ("otel", r'"spanID"\s*:', r'"operationName"\s*:', r'"startTime"\s*:'),
    ("otel", r'"spanId"\s*:', r'"startTimeUnixNano"\s*:'),
    ("otel", r'"span_id"\s*:', r'"start_time"\s*:\s*"', r'"attributes"\s*:\s*\{', r'"spans"\s*:\s*\[|"gen_ai\.'),
    ("dag", r'"session_id"\s*:', r'"orchestrator"\s*:\s*true', r'"spawns"\s*:\s*\['),
)
CONVERSATIONS = (r'"session_id"\s*:\s*"', r'"turns"\s*:\s*\[', r'"messages"\s*:\s*\[')
BRANCHES = re.compile(r'"(forks?|spawns?|pre_session_spawns?)"\s*:\s*\[|"context_mode"\s*:')


def _has_all(head: str, patterns: tuple[str, ...] | list[str]) -> bool:
    return all(re.search(pattern, head) for pattern in patterns)


def _is_dag(path: Path, name: str) -> bool:
    """In a multi-turn file, a turn's messages are a whole conversation. In dag_jsonl they are only the new ones."""
    from prony_workload.datasets.sessions.dag_file import Conversation

    for document in documents(path, name, Account()):
        text = document.data if isinstance(document.data, str) else bytes(document.data).decode()
        if BRANCHES.search(text):
            return True
        with suppress(UsageError):
            turns = document.read_as(Conversation, "").turns
            if len(turns) > 1 and not any(each.get("role") != "user" for each in turns[1].messages):
                return True
    return False


def _is_weka_table(path: Path) -> bool:
    import pyarrow.parquet

    with suppress(pyarrow.ArrowException):
        return {"requests", "block_size"} <= set(pyarrow.parquet.read_schema(path).names)
    return False


def session_files(paths: list[Path]) -> list[Path]:
    """A folder of traces may also hold a README or a licence."""
    return [path for path in paths if DATA_SUFFIXES & set(path.suffixes)] or paths


def format_of(path: Path) -> str | None:
    """None for any other file, and for one that cannot be read: the reader of rows says why."""
    with suppress(UsageError):
        with opened(path, str(path)) as file:
            if file.peek(4)[:4] == PARQUET:
                return "weka" if _is_weka_table(path) else None
            text = decoded(file, str(path), HEAD_BYTES)
            text.reconfigure(errors="replace")  # only the keys matter here
            head = text.read(HEAD_BYTES)
        if not re.search(r"^[ \t]*[\[{]", head[:4096], re.MULTILINE):
            return None
        if _has_all(head, CONVERSATIONS) and (BRANCHES.search(head) or _is_dag(path, str(path))):
            return "dag"
        return next((name for name, *patterns in SIGNATURES if _has_all(head, patterns)), None)
    return None


def common_format(paths: list[Path]) -> str | None:
    """A reader would pass over another format's sessions as if they were none."""
    if not (first := format_of(paths[0])):
        return None
    for path in paths[1:]:
        if (other := format_of(path)) not in (first, None):
            raise UsageError(
                f"{paths[0].name} is {first}, but {path.name} is {other}.", "Give each format its own folder."
            )
    return first
