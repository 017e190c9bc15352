"""What request logs need beyond their columns' names: nested objects, cached tokens, and rows that are no calls."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from prony_common.errors import UsageError
from prony_workload.datasets import values
from prony_workload.datasets.account import Account
from prony_workload.datasets.contents import are_messages, structured
from prony_workload.datasets.message_rows import names_speakers
from prony_workload.datasets.names import meaning_of, plain_name
from prony_workload.datasets.tables import MAX_COLUMNS, Block, block_of
from prony_workload.datasets.times import first_of

MAX_LEVELS = 6
# Objects that are sent whole, and objects that a log may keep as text.
WHOLE = {"payload", "extra", "tools"}
AS_TEXT = re.compile(
    r".*(request|response|body|bodyjson|usage|usagedetails|input|parameters|params)|message|log|raw|line|textpayload"
)
NOTHING = {"", "-", "{}", "[]", "null", "None", "NULL", "\\N", "NaN", "N/A", "redacted-by-litellm", "[REDACTED]"}
# Anthropic, Bedrock and Gemini count these tokens beside the others. OpenAI's counts include them.
COUNTED_APART = {
    "inputtokens": ("cachereadinputtokens", "cachecreationinputtokens", "cachewriteinputtokens"),
    "input": ("cachereadinputtokens", "cachecreationinputtokens", "inputcachedtokens", "inputcacheread"),
    "inputtokencount": ("cachereadinputtokencount", "cachewriteinputtokencount"),
    "candidatestokencount": ("thoughtstokencount",),
}
# Under such a name they may be either.
CACHED = re.compile("(input|prompt)?cached?(read|write|creation|hit)?(input|prompt)?tokens")
STEPS = {"SPAN", "EVENT", "TOOL", "CHAIN", "AGENT", "RETRIEVER", "GUARDRAIL", "EVALUATOR", "PROMPT", "PARSER"}
REQUEST_ID = re.compile("x?(request|req|call)id")
APART = {name for names in COUNTED_APART.values() for name in names}


def _object_in(name: str, value: Any) -> dict[str, Any] | None:
    if isinstance(value, str) and value.lstrip().startswith("{") and AS_TEXT.fullmatch(plain_name(name)):
        value = structured(value)
    return value if isinstance(value, dict) else None


def add_nested_columns(block: Block, wanted: set[str], account: Account) -> bool:
    """Adds the nested values that have a meaning, or whose plain names are `wanted`. Returns whether there are any."""
    found: dict[str, list[Any]] = {}
    is_kept: dict[str, bool] = {}

    def walk(parent: str, inner: dict[str, Any], row: int, level: int) -> None:
        for key, value in inner.items():
            name = f"{parent}.{key}"
            if name not in is_kept and len(is_kept) < 10 * MAX_COLUMNS:
                account.see(name)
                counts_more = plain_name(str(key)) in APART or CACHED.fullmatch(plain_name(str(key)))
                is_kept[name] = bool(meaning_of(name) or plain_name(name) in wanted or counts_more)
            deeper = _object_in(str(key), value)
            if is_kept.get(name) and (deeper is None or plain_name(name) in wanted):
                if name not in found and len(found) < MAX_COLUMNS:
                    found[name] = [None] * len(block)
                if name in found:
                    found[name][row] = value
            elif deeper and level < MAX_LEVELS:
                walk(name, deeper, row, level + 1)

    whole = WHOLE | ({"message"} if block.named("role") or names_speakers(block) else set())  # a tool's may be JSON
    for name, cells in block.columns.items():
        if any(each.startswith(plain_name(name)) and each != plain_name(name) for each in wanted):
            cells = list(map(structured, cells))
        may_hold_objects = AS_TEXT.fullmatch(plain_name(name)) or isinstance(first_of(cells), dict)
        if may_hold_objects and plain_name(name) not in whole:
            for row, cell in enumerate(cells):
                if inner := _object_in(name, cell):
                    walk(name, inner, row, 1)
    block.columns |= found
    return bool(found)


def _prompt_in(cell: Any) -> Any:
    """A log's input is a text or messages. Anything else is the input of some other step."""
    parsed = structured(cell)
    if are_messages(parsed):
        return parsed
    return None if isinstance(parsed, dict | list) else cell


def cleaned(field: str, cells: Sequence[Any]) -> list[Any]:
    """Without the marks that logs write for a missing value."""
    kept = [None if cell in ({}, []) or (isinstance(cell, str) and cell in NOTHING) else cell for cell in cells]
    if field == "messages":
        return [None if isinstance(cell, dict) else cell for cell in kept]
    return list(map(_prompt_in, kept)) if field == "text" else kept


def counts_in(block: Block, name: str, cells: Sequence[Any]) -> values.Integers:
    return values.counts(Block(block.source, block.kind, block.lines, {name: cleaned("", cells)}), name, 1 << 60)


def _cached_beyond(block: Block, name: str, cells: Sequence[Any], account: Account) -> list[str]:
    """The columns of cached tokens beside this one, if they are ever more than it counts, and so no part of it."""
    parent = name.rpartition(".")[0]
    beside = (each for each in block.columns if each.rpartition(".")[0] == parent)
    cached = [each for each in beside if CACHED.fullmatch(plain_name(each.rpartition(".")[2]))]
    if not cached or cached[0] in account.used:
        return cached
    try:
        inputs = counts_in(block, name, cells)
        exceeds = [(counts_in(block, each, block.columns[each]) > inputs) & (inputs >= 0) for each in cached]
    except UsageError as error:  # a column that may not be needed must not refuse the file
        account.remarks.append(f"Cached tokens are not added to the input. {error.cause}")
        return []
    return cached if np.any(exceeds) else []


def _is_included(block: Block, parent: str, inputs: values.Integers, cached: list[str]) -> bool:
    """A gateway may keep Anthropic's names for OpenAI's way to count. Its own totals show that."""
    names = [*block.named(f"{parent}output_tokens")[:1], *block.named(f"{parent}total_tokens")[:1]]
    if len(names) < 2:
        return False
    with suppress(UsageError):  # columns that are not sent must not refuse the file
        outputs, totals = (counts_in(block, name, block.columns[name]) for name in names)
        parts = sum(counts_in(block, name, block.columns[name]).clip(0) for name in cached)
        return bool(((inputs + outputs == totals) & (parts <= inputs))[inputs >= 0].all())
    return False


def with_tokens_counted_apart(block: Block, name: str, cells: Sequence[Any], account: Account) -> Sequence[Any]:
    parent, _, own = name.rpartition(".")
    if plain_name(parent).endswith("genaiusage") or (plain_name(own) == "input" and plain_name(parent) == "usage"):
        return cells  # OpenTelemetry's and Langfuse's sums
    others = [each for apart in COUNTED_APART.get(plain_name(own), ()) for each in block.named(parent + apart)]
    if not others and (meaning_of(name) or ("",))[0] == "input_length":
        others = _cached_beyond(block, name, cells, account)
    if not others:
        return cells
    total = counts_in(block, name, cells)
    if _is_included(block, parent, total, others):
        return cells
    for other in others:
        total += np.where(total < 0, 0, counts_in(block, other, block.columns[other]).clip(0))
        account.used[other] = "more output" if "thoughts" in plain_name(other) else "more input"
    return [None if count < 0 else count for count in total.tolist()]


def model_calls(block: Block, account: Account) -> Block:
    """An export of traces also has the steps around the calls."""
    for name in (each for usual in ("type", "run_type", "span_kind") for each in block.named(usual)):
        kinds = [kind.strip() if isinstance(kind, str) else "" for kind in block.columns[name]]
        if "llm" in kinds:  # LangSmith's. Without it, the chains were exported in place of their calls.
            kinds = [kind.upper() for kind in kinds]
        if others := {row for row, kind in enumerate(kinds) if kind in STEPS}:
            account.used[name] = "the kind of row"
            account.count("Left out, as no call of a model", block.place(min(others)), len(others))
            return block.take([row for row in range(len(block)) if row not in others])
    return block


def count_repeated_ids(block: Block, account: Account) -> None:
    """A log may have a row for a request and another for its reply. But a retry may keep its id too."""
    for name in [name for name in block.columns if REQUEST_ID.fullmatch(plain_name(name))][:1]:
        firsts: dict[str, int] = {}
        ids = enumerate(cleaned("", block.columns[name]))
        if again := [row for row, id in ids if id is not None and firsts.setdefault(str(id), row) != row]:
            what = f"Sent, though a row before it has its {name} (--dataset-filter COLUMN=VALUE reads one kind of row)"
            account.count(what, block.place(again[0]), len(again))


def count_limits_for_lengths(block: Block, limit: str, lengths: Sequence[Any] | None, account: Account) -> None:
    """`lengths` are the outputs that the rows record. A limit is often many times what a request gets."""
    limits = cleaned("", block.columns[limit])
    if rows := [row for row, each in enumerate(limits) if each is not None and (not lengths or lengths[row] is None)]:
        what = f"Sent with its {limit}, as it records no output (--dataset-filter COLUMN=VALUE leaves failed ones out)"
        account.count(what, block.place(rows[0]), len(rows))


def with_a_row_for_each_result(block: Block) -> Block:
    """A usage API gives each period a list of results, one for each model or project."""
    if not isinstance(first_of(block.columns.get("results", ())), list):
        return block
    rows = []
    lines = []
    for line, row in zip(block.lines, block.rows(), strict=True):
        results = row.pop("results", [])
        for result in results if isinstance(results, list) else [results]:
            rows.append(row | {"num_model_requests": None} | result if isinstance(result, dict) else result)
            lines.append(line)
    return block_of(block.source, block.kind, lines, rows)


def _captured(side: Any) -> Any:
    data = side.get("data") if isinstance(side, dict) else None
    if isinstance(data, str) and side.get("encoding", "BASE64") == "BASE64":
        data = base64.b64decode(data).decode()
    return structured(data)


def sagemaker_rows(block: Block) -> Block:
    """SageMaker's data capture keeps a request and its reply as text or base64."""
    rows = []
    for number, row in enumerate(block.rows()):
        try:
            request = _captured(row["captureData"]["endpointInput"])
            reply = _captured(row["captureData"].get("endpointOutput"))
            usage = reply.get("usage") if isinstance(reply, dict) else None
            tokens = usage.get("prompt_tokens") if isinstance(usage, dict) else None
            time = row["eventMetadata"]["inferenceTime"]
            rows.append(request | {"messages": request["messages"], "timestamp": time, "prompt_tokens": tokens})
        except (KeyError, TypeError, ValueError, AttributeError):
            cause = "it lacks inferenceTime, or an endpointInput that is a chat request in JSON or base64"
            raise block.error(number, cause, "Correct or remove that row.") from None
    return block_of(block.source, block.kind, block.lines, rows)
