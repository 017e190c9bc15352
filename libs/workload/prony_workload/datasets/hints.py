"""Notes on what a file may have meant: a column that is not used, or lines that are no prompts."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from prony_workload.datasets.account import Account, flag_for
from prony_workload.datasets.names import CONTENT_FIELDS, by_meaning, is_limit, meaning_of, plain_name
from prony_workload.datasets.prompt_parts import strings_in
from prony_workload.datasets.tables import Block
from prony_workload.datasets.times import first_of, unix_unit

SAMPLE_ROWS = 100
LONG_TEXT = 200  # characters
SHORT_REPLY = 10
FAR_LONGER = 3
USUAL_NAMES = {
    **dict.fromkeys(("inputlength", "inputtokens", "prompttokens"), "input_length"),
    **dict.fromkeys(("outputlength", "outputtokens", "completiontokens", "maxtokens"), "output_length"),
    "timestamp": "timestamp",
    "arrivaltime": "timestamp",
    "sessionid": "session_id",
    "hashids": "hash_ids",
    "delay": "delay",
    "prompt": "text",
    "messages": "messages",
    "system": "system",
}
GAP = re.compile("interarrival|^iat(ms|s)?$|^(gap|interval)|since(last|prev)")
A_COUNT = re.compile("n|num|volume|qty|quantity|(api|num|n|total)?(hits|rows|queries|events|messages)|rpm")
A_VOLUME = re.compile(
    "(peak|avg|daily|hourly|monthly)?(rps|qps|rate|(requests|reqs|calls)((per|a)?(sec|min|hour|day|month).*)?)"
)
ANSWER = re.compile("answer|response|output|completion|reply|summary|highlights|rejected|reason|rationale|solution")
REPLY = re.compile("(completion|response|output|reply)(text|body)?")
DATE_AND_TIME = re.compile(r"(\d[./-]\d\d?[./-]\d|[^\W\d_]{3}.*\d{4}).*\d:\d\d")
MISSING = {"NULL", "null", "\\N", "#N/A", "N/A", "nan", "NaN", "None"}
PRINTED = re.compile(r"[┌╭]─|[+-]{6,}\s*$|-+( +-+)+\s*$")
SETTINGS = re.compile(r"\w=\S+ [\w.]+=")
NO_PROMPTS = {
    "a log": r"[\w.]+=\S+ (.* )?[\w.]+=|\W?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d|\[?(INFO|DEBUG|WARN|ERROR)\b",
    "YAML": r"\s*- [\w-]+: |\s+(- |[\w-]+:( |$))|[\w-]+:\s*$|---$",
    "XML or HTML": r"\s*<[^<>]+>(.*>)?\s*$",
    "a Markdown table": r"\|.*\|\s*$",
    "a table with no header": r"[^|\s]+\|[^|]*\|",
}


def _mean_size(cells: Sequence[Any]) -> float:
    sample = cells[:SAMPLE_ROWS]
    return sum(len(text) for cell in sample for text in strings_in(cell)) / max(1, len(sample))


def _is_a_moment(cell: Any) -> bool:
    text = str(cell)[:60]
    is_unix_time = re.fullmatch(r"\d+(\.\d+)?", text) and unix_unit(float(text))
    return bool(is_unix_time or (isinstance(cell, str) and len(cell) < 60 and DATE_AND_TIME.search(text)))


def _near_field(name: str, cells: Sequence[Any], is_timed: bool) -> str | None:
    plain = plain_name(name)[:60]
    if not is_timed and GAP.search(plain):
        return "gap"
    if not is_timed and _is_a_moment(first_of(cells)) and not re.search("id$|seed|bytes", plain):
        return "timestamp"
    if meaning_of(name):
        return None
    close = [each for each in get_close_matches(plain, USUAL_NAMES, 1, 0.8) if abs(len(each) - len(plain)) < 2]
    return next((USUAL_NAMES[each] for each in close or USUAL_NAMES if close or _is_length_in(plain, each)), None)


def _is_length_in(plain: str, usual: str) -> bool:
    """As in "Output length (words)"."""
    return usual.endswith("length") and plain.startswith(usual)


def _is_a_long_text(name: str, cells: Sequence[Any], chosen: Block) -> bool:
    meaning, _ = meaning_of(name) or ("", 0)
    if "text" not in chosen.columns or meaning == "answer" or ANSWER.search(plain_name(name)):
        return False
    if meaning == "text" and str(first_of(chosen.columns["text"])) in str(first_of(cells)):
        return False  # the whole example, with its answer
    sent = sum(_mean_size(chosen.columns.get(field, ())) for field in ("text", "context", "choices", "history"))
    return _mean_size(cells) > max(LONG_TEXT, FAR_LONGER * sent)


def _has_only_lengths(chosen: Block) -> bool:
    return "input_length" in chosen.columns and chosen.columns.keys().isdisjoint(CONTENT_FIELDS)


def _may_weigh_rows(name: str, chosen: Block) -> bool:
    is_a_weight = "share" in by_meaning([name]) or A_VOLUME.fullmatch(plain_name(name))
    return bool(is_a_weight) and _has_only_lengths(chosen) and "timestamp" not in chosen.columns


def _may_count_requests(name: str, cells: Sequence[Any], chosen: Block) -> bool:
    sample = [str(cell).strip() for cell in cells[:SAMPLE_ROWS]]
    are_counts = all(map(str.isdecimal, sample)) and not set(sample) <= {"0", "1"}
    return _has_only_lengths(chosen) and are_counts and bool(A_COUNT.fullmatch(plain_name(name)))


def _is_a_reply_beside_a_limit(name: str, cells: Sequence[Any], chosen: Block) -> bool:
    has_only_a_limit = is_limit(chosen.origins.get("output_length", ""))
    return has_only_a_limit and bool(REPLY.fullmatch(plain_name(name))) and _mean_size(cells) > SHORT_REPLY


def _if_it_is(field: str, name: str) -> str:
    words = "time since the row before" if field == "gap" else field.replace("_", " ")
    return f"The column {name[:60]} is not used. If it is the {words}, pass {flag_for(field, name)}."


def on_unused_columns(table: Block, unused: list[str], chosen: Block, settled: Collection[str]) -> Iterator[str]:
    """`settled` are the fields that the user has named or left out."""
    taken = {*chosen.columns, *settled}
    for name in (name for name in unused if name in table.columns):
        cells = table.columns[name]
        field = _near_field(name, cells, is_timed=not taken.isdisjoint({"timestamp", "gap"}))
        if field and field not in taken:
            yield _if_it_is(field, name)
        elif "requests" not in settled and _may_count_requests(name, cells, chosen):
            flag = flag_for("requests", name)
            yield f"The column {name[:60]} is not used. If it counts the requests that a row sums up, pass {flag}."
        elif "repeats" not in settled and _may_weigh_rows(name, chosen):
            flag = flag_for("repeats", name)
            yield f"The column {name[:60]} is not used. If it says how often each row is sent, pass {flag}."
        elif "output_length" not in settled and _is_a_reply_beside_a_limit(name, cells, chosen):
            limit = chosen.origins["output_length"][:60]
            yield f"{limit} limits the output. To send the lengths of the replies, pass {flag_for('answer', name)}."
        elif "context" not in settled and _is_a_long_text(name, cells, chosen):
            flag = flag_for("context", name)
            yield f"The column {name[:60]} is far longer than the prompt, and is not sent. To send it, pass {flag}."


def on_unused_times(table: Block, unused: list[str]) -> Iterator[str]:
    for name in unused:
        if name in table.columns and _near_field(name, table.columns[name], is_timed=False) == "timestamp":
            yield _if_it_is("timestamp", name)


def count_missing_prompts(chosen: Block, account: Account) -> None:
    texts = chosen.columns.get("text", ())
    if rows := [row for row, text in enumerate(texts) if isinstance(text, str) and text in MISSING]:
        what = "Sent as it is, though the prompt looks like the mark of a missing value, such as NULL"
        account.count(what, chosen.place(rows[0]), len(rows))


def on_logged_messages(chosen: Block) -> Iterator[str]:
    """A log service exports each line of a log under the name `message`."""
    name = chosen.origins.get("text", "")
    sample = [str(text)[:300] for text in chosen.columns.get("text", ())[:SAMPLE_ROWS]]
    lines = [
        text for text in sample if text.startswith('{"') or re.match(NO_PROMPTS["a log"], text) or SETTINGS.search(text)
    ]
    if plain_name(name) == "message" and 2 * len(lines) > len(sample):
        yield (
            f"The column {name[:60]} looks like lines of a log, but each is sent as a prompt. "
            f"Export the prompts or the counts of tokens as columns, or confirm this with {flag_for('text', name)}."
        )


def on_plain_text(head: list[str], suffixes: set[str]) -> str | None:
    """`head` is the first lines of a file that is read as one prompt a line."""
    filled = [line[:300] for line in head if line.strip()]
    kinds = [
        kind for kind, form in NO_PROMPTS.items() if 2 * sum(bool(re.match(form, x)) for x in filled) > len(filled)
    ]
    if any(map(PRINTED.match, filled[:3])):
        kinds.append("a table that a database printed")
    kinds = ["YAML"] if suffixes & {".yaml", ".yml"} else kinds
    if kinds:
        return (
            f"The file looks like {kinds[0]}, but each of its lines is sent as a prompt. "
            "Save its rows as CSV or JSON Lines, or confirm this with --custom-dataset-type text."
        )
    shape = "".join("x" if line.strip() else " " for line in head).strip()
    if " " in shape and "xx" in shape:
        return (
            "The file has paragraphs, but each of its lines is sent as a prompt of its own. "
            "Save prompts of several lines as JSON Lines or CSV, or confirm this with --custom-dataset-type text."
        )
    return None
