"""Reads what the rows of a file say. A row that holds a whole conversation becomes one row for each turn."""

import mimetypes
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from prony_workload.datasets.packed import Content
from prony_workload.datasets.tables import Block, block_of, plain_name
from prony_workload.media import data_url

Json = dict[str, Any]

MAX_MEDIA_BYTES = 256 << 20
MAX_DEPTH = 64
USER_ROLES = ("human", "user")
MODEL_ROLES = ("gpt", "assistant", "chatgpt", "bing", "bard", "model")


class BadRow(Exception):
    pass


def _list_in(row: Json, name: str) -> list[Any]:
    value = _structured(row.get(name))
    if not isinstance(value, list) or not value:
        raise BadRow(f"{name} must be a list with at least one item")
    return value


def _objects_in(row: Json, name: str) -> list[Json]:
    if not all(isinstance(item, dict) for item in _list_in(row, name)):
        raise BadRow(f"{name} must be a list of JSON objects")
    return [{plain_name(key): value for key, value in item.items()} for item in _list_in(row, name)]


def _structured(value: Any) -> Any:
    """In a CSV file, a list or an object is JSON in a cell."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return value


def _sharegpt_turns(row: Json) -> Iterator[Json]:
    turn: Json = {}
    for message in _objects_in(row, "conversations"):
        speaker = str(message.get("from") or message.get("role")).strip().lower()
        text = message.get("value", message.get("content"))
        if not isinstance(text, str) or speaker not in (*USER_ROLES, *MODEL_ROLES, "system"):
            raise BadRow("each message needs a text in 'value', and 'from' must be human, gpt or system")
        if speaker in USER_ROLES:
            turn["texts"] = [*turn.get("texts", []), text]
        elif speaker == "system" or "texts" not in turn:  # if the model speaks first, that is context, not a reply
            turn["system"] = "\n\n".join(filter(None, [turn.get("system"), text]))
        else:
            yield turn | {"answer": text}
            turn = {}
    if "texts" in turn:
        yield turn


def _multi_turn_turns(row: Json) -> Iterator[Json]:
    turns = _objects_in(row, "turns")
    if len(turns) > 1 and str(turns[0].get("role")).lower() == "system":
        system = turns.pop(0)
        turns[0]["system"] = " ".join(_texts(system)[None])
    return iter(turns)


NESTED: dict[str, Callable[[Json], Iterator[Json]]] = {
    "sharegpt": _sharegpt_turns,
    "multi-turn": _multi_turn_turns,
    "inputs-json": lambda row: ({"payload": payload} for payload in _list_in(row, "payloads")),
}


def rows_of(block: Block) -> Iterator[Json]:
    for values in zip(*block.columns.values(), strict=True):
        yield {name: value for name, value in zip(block.columns, values, strict=True) if value is not None}


def flatten(block: Block, turns_of: Callable[[Json], Iterator[Json]]) -> Block:
    """For formats in which a row is a whole conversation."""
    rows = []
    lines = []
    for number, row in enumerate(rows_of(block)):
        try:
            turns = [turn | {"sessionid": block.lines[number]} for turn in turns_of(row)]
            if not turns:
                raise BadRow("the conversation has no message from a user")
        except BadRow as error:
            raise block.error(number, str(error), "Correct or remove that row.") from None
        if "timestamp" in row:
            turns[0].setdefault("timestamp", row["timestamp"])
        rows += turns
        lines += [block.lines[number]] * len(turns)
    return block_of(block.source, block.kind, lines, rows)


def _texts(row: Json, kind: str = "text") -> dict[str | None, list[str]]:
    """A row's texts or media, by their names. The key None has all of them."""
    found: dict[str | None, list[str]] = {None: []}
    items = [row[kind]] if kind in row else []
    several = _structured(row.get(f"{kind}s", []))
    items += several if isinstance(several, list) else [several]
    for item in items:
        name = None
        contents: Any = [item]
        if isinstance(item, dict):
            name = item.get("name")
            contents = item.get("contents")
        if not isinstance(contents, list) or not all(isinstance(each, str | int | float) for each in contents):
            raise BadRow(f"{kind} must be text, and {kind}s a list of texts or of {{name, contents}}")
        found[None].extend(map(str, contents))
        if name:
            found.setdefault(str(name), []).extend(map(str, contents))
    return found


def _media(row: Json, kind: str, locate: Callable[[str], Path]) -> list[str]:
    urls = []
    for location in _texts(row, kind)[None]:
        if location.startswith(("data:", "http://", "https://")):
            urls.append(location)
            continue
        # Only media files are read, so that an untrusted input file cannot get other local files sent to the server.
        media_type = mimetypes.guess_type(location)[0] or ""
        if not media_type.startswith(f"{kind}/"):
            article = "a" if kind == "video" else "an"
            raise BadRow(f"{location[:80]!r} is neither a URL nor the name of {article} {kind} file")
        try:
            with locate(location).open("rb") as file:
                data = file.read(MAX_MEDIA_BYTES + 1)
        except OSError as error:
            raise BadRow(f"cannot read {location}: {error.strerror}") from None
        if len(data) > MAX_MEDIA_BYTES:
            raise BadRow(f"{location} is over {MAX_MEDIA_BYTES >> 20} MiB")
        urls.append(data_url(media_type, data))
    return urls


def _is_shallow(value: Any, levels: int = MAX_DEPTH) -> bool:
    if levels <= 0:
        return False
    if isinstance(value, dict):
        return all(_is_shallow(each, levels - 1) for each in value.values())
    if isinstance(value, list):
        return all(_is_shallow(each, levels - 1) for each in value)
    return True


def content_of(row: Json, locate: Callable[[str], Path]) -> Content | None:
    """None for a row that gives only lengths. `locate` finds the media files that a row names."""
    texts = _texts(row)
    structured = {
        name: _structured(row[name]) for name in ("messages", "payload", "extra", "passages", "tools") if name in row
    }
    if not _is_shallow(structured):
        raise BadRow(f"it is nested over {MAX_DEPTH} levels deep")
    if "tools" in structured and isinstance(structured.get("extra", {}), dict):
        structured["extra"] = structured.get("extra", {}) | {"tools": structured["tools"]}
    media = {
        f"{kind}s": _media(row, kind, locate)
        for kind in ("image", "audio", "video")
        if kind in row or f"{kind}s" in row
    }
    fields = {
        "texts": texts[None],
        **media,
        "query": row.get("query") or next(iter(texts.get("query", [])), None),
        "passages": texts.get("passages") or texts.get("passage") or [],
        "role": str(row.get("role", "user")).strip().lower(),
        "system": row.get("system"),
    }
    try:
        content = msgspec.convert(fields | structured, Content)
    except msgspec.ValidationError as error:
        raise BadRow(str(error).replace("$.", "")) from None
    if content.says_something:
        return content
    if "input_length" not in row:
        raise BadRow("it has no text, media, messages, payload or input_length")
    return content if content.extra else None


def words_in(value: Any) -> Iterator[str]:
    """The prompt's text within messages or a payload."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from words_in(item)
    elif isinstance(value, dict):
        for key in ("system", "instructions", "messages", "input", "inputs", "prompt", "content", "text"):
            yield from words_in(value.get(key))


def prompt_text(content: Content) -> str:
    texts = content.texts or [content.query or "", *content.passages]
    return " ".join(words_in([content.system, content.messages, content.payload, texts]))
