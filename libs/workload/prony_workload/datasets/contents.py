"""Turns a file's rows into turns: one row for each, with its content checked."""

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
ASKERS = ("human", "user")
ANSWERERS = ("gpt", "assistant", "chatgpt", "bing", "bard", "model")


class BadRow(Exception):
    pass


def _listed(row: Json, name: str) -> list[Any]:
    value = _structured(row.get(name))
    if not isinstance(value, list) or not value:
        raise BadRow(f"{name} must be a list that is not empty")
    return value


def _objects(row: Json, name: str) -> list[Json]:
    if not all(isinstance(item, dict) for item in _listed(row, name)):
        raise BadRow(f"{name} must hold objects")
    return [{plain_name(key): value for key, value in item.items()} for item in _listed(row, name)]


def _structured(value: Any) -> Any:
    """In a CSV file, a list or an object is JSON in a cell."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") else value
    except (msgspec.DecodeError, RecursionError):
        return value


def _sharegpt_turns(row: Json) -> Iterator[Json]:
    turn: Json = {}
    for message in _objects(row, "conversations"):
        speaker = str(message.get("from") or message.get("role")).strip().lower()
        text = message.get("value", message.get("content"))
        if not isinstance(text, str) or speaker not in (*ASKERS, *ANSWERERS, "system"):
            raise BadRow("a message needs a value, and must be from human, gpt or system")
        if speaker in ASKERS:
            turn["texts"] = [*turn.get("texts", []), text]
        elif speaker == "system" or "texts" not in turn:  # an opening by the model is context, not a reply
            turn["system"] = "\n\n".join(filter(None, [turn.get("system"), text]))
        else:
            yield turn | {"answer": text}
            turn = {}
    if "texts" in turn:
        yield turn


def _listed_turns(row: Json) -> Iterator[Json]:
    turns = _objects(row, "turns")
    if len(turns) > 1 and str(turns[0].get("role")).lower() == "system":
        system = turns.pop(0)
        turns[0]["system"] = " ".join(_texts(system)[None])
    return iter(turns)


NESTED: dict[str, Callable[[Json], Iterator[Json]]] = {
    "sharegpt": _sharegpt_turns,
    "multi-turn": _listed_turns,
    "inputs-json": lambda row: ({"payload": payload} for payload in _listed(row, "payloads")),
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
                raise BadRow("the conversation has nothing from a user")
        except BadRow as error:
            raise block.error(number, str(error), "Correct or remove that row.") from None
        if "timestamp" in row:
            turns[0].setdefault("timestamp", row["timestamp"])
        rows += turns
        lines += [block.lines[number]] * len(turns)
    return block_of(block.source, block.kind, lines, rows)


def _texts(row: Json, kind: str = "text") -> dict[str | None, list[str]]:
    """A row's texts or media by their names; None holds them all."""
    found: dict[str | None, list[str]] = {None: []}
    several = _structured(row.get(f"{kind}s", []))
    for item in [*([row[kind]] if kind in row else []), *(several if isinstance(several, list) else [several])]:
        name, contents = (item.get("name"), item.get("contents")) if isinstance(item, dict) else (None, [item])
        if not isinstance(contents, list) or not all(isinstance(each, str | int | float) for each in contents):
            raise BadRow(f"{kind} must be text, and {kind}s a list of texts or of {{name, contents}}")
        for key in {None, name and str(name)}:
            found.setdefault(key, []).extend(map(str, contents))
    return found


def _media(row: Json, kind: str, locate: Callable[[str], Path]) -> list[str]:
    urls = []
    for place in _texts(row, kind)[None]:
        if place.startswith(("data:", "http://", "https://")):
            urls.append(place)
            continue
        # Only media are read, so that a file from elsewhere cannot have just any local file sent to the server.
        if not (media_type := mimetypes.guess_type(place)[0] or "").startswith(f"{kind}/"):
            raise BadRow(f"{place[:80]!r} is neither a URL nor the name of an {kind} file")
        try:
            with locate(place).open("rb") as file:
                if len(data := file.read(MAX_MEDIA_BYTES + 1)) > MAX_MEDIA_BYTES:
                    raise BadRow(f"{place} is over {MAX_MEDIA_BYTES >> 20} MiB")
        except OSError as error:
            raise BadRow(f"cannot read {place}: {error.strerror}") from None
        urls.append(data_url(media_type, data))
    return urls


def _shallow(value: Any, levels: int = MAX_DEPTH) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels > 0 and all(_shallow(each, levels - 1) for each in inner)


def content_of(row: Json, locate: Callable[[str], Path]) -> Content | None:
    """None for a row that gives only lengths. `locate` finds the media files that a row names."""
    texts = _texts(row)
    shaped = {
        name: _structured(row[name]) for name in ("messages", "payload", "extra", "passages", "tools") if name in row
    }
    if not _shallow(shaped):
        raise BadRow(f"it is nested over {MAX_DEPTH} levels deep")
    if "tools" in shaped and isinstance(shaped.get("extra", {}), dict):
        shaped["extra"] = shaped.get("extra", {}) | {"tools": shaped["tools"]}
    fields = {
        "texts": texts[None],
        **{
            f"{kind}s": _media(row, kind, locate)
            for kind in ("image", "audio", "video")
            if kind in row or f"{kind}s" in row
        },
        "query": row.get("query") or next(iter(texts.get("query", [])), None),
        "passages": texts.get("passages") or texts.get("passage") or [],
        "role": str(row.get("role", "user")).strip().lower(),
        "system": row.get("system"),
    }
    try:
        content = msgspec.convert(fields | shaped, Content)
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
