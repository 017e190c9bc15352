"""Reads what one row says: its texts, media, messages or whole body."""

import ast
import mimetypes
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from prony_workload.datasets.account import quoted
from prony_workload.datasets.packed import Content
from prony_workload.media import data_url

Json = dict[str, Any]

MAX_MEDIA_BYTES = 256 << 20
MAX_DEPTH = 64
MAX_LITERAL_CHARACTERS = 1 << 20
ROLES = {
    **dict.fromkeys(("human", "user", "prompter", "customer"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", "ai", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "tool_response", "tool_result", "observation", "ipython", "function_response"), "tool"),
    **dict.fromkeys(("function", "function_call", "tool_call", "tool_calls", "function_result"), "tool"),
}
# msgspec leaves out a field that is the very object of its default. Stored hashes of files count the role in.
STATED_ROLE = "USER".lower()
PLAIN_FIELDS = {"text", "texts", "answer", "session_id", "timestamp", "delay", "input_length", "output_length"}
SPEAKER_KEYS = ("role", "from", "speaker")
TEXT_KEYS = ("content", "value", "text", "parts")


class BadRow(Exception):
    pass


class EmptyRow(BadRow):
    """It has nothing to send."""


def structured(value: Any) -> Any:
    """In a table's cell, a list or an object is JSON, or Python as pandas writes it."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(value)
    if len(value) < MAX_LITERAL_CHARACTERS and value.startswith(("[{'", "{'", "['")) and "' '" not in value:
        with warnings.catch_warnings(), suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            warnings.simplefilter("ignore")
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(value)))
    return value


def first_given(row: Json, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in row and row[key] is not None:
            return row[key]
    return None


def role_of(message: Json) -> str | None:
    """user, assistant, system or tool."""
    speaker = first_given(message, (*SPEAKER_KEYS, "type"))
    if isinstance(speaker, str) and speaker in ROLES:
        return ROLES[speaker]
    return ROLES.get(str(speaker).strip().lower().replace("-", "_"))


def are_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and role_of(each) for each in value)


def are_token_ids(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is int for each in value)


def _part(part: Any) -> Any:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not isinstance(part, dict) or part.get("type") not in (None, "text") or (part.get("type") and "text" in part):
        return part
    text = first_given(part, TEXT_KEYS)
    if not isinstance(text, str):
        raise BadRow(f"a message has a part with no text, but {', '.join(map(str, part))[:80]}")
    return {name: value for name, value in part.items() if name not in TEXT_KEYS} | {"type": "text", "text": text}


def _message(message: Any) -> Any:
    """In OpenAI's form, whatever a data set calls its keys and speakers."""
    if isinstance(message, str):
        raise BadRow("messages must be a list of objects, each with a role and a content")
    if not isinstance(message, dict):
        return message
    role = role_of(message)
    if "role" not in message or "content" not in message:
        text = first_given(message, TEXT_KEYS)
        if role and text is not None:
            others = {key: value for key, value in message.items() if key not in (*SPEAKER_KEYS, *TEXT_KEYS, "type")}
            message = {"role": message.get("role", role), "content": text} | others
        elif not message.keys() & {"type", "tool_calls", "function_call"}:
            raise BadRow(f"a message needs a role and a content, but has {', '.join(map(str, message))[:80]}")
    if role in ("user", "assistant") or str(message.get("role")).lower() == "system":
        message = message | {"role": role}
    if isinstance(message.get("content"), list):
        message = message | {"content": list(map(_part, message["content"]))}
    return message


def texts_in(row: Json, kind: str = "text") -> dict[str | None, list[str]]:
    """A row's texts or media, by their names. The key None has all of them."""
    found: dict[str | None, list[str]] = {None: []}
    items = [row[kind]] if kind in row else []
    several = structured(row.get(f"{kind}s", []))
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
    for location in texts_in(row, kind)[None]:
        if location.startswith(("data:", "http://", "https://")):
            urls.append(location)
            continue
        # Only media files are read, so that an untrusted input file cannot get other local files sent to the server.
        media_type = mimetypes.guess_type(location)[0] or ""
        if not media_type.startswith(f"{kind}/"):
            article = "a" if kind == "video" else "an"
            raise BadRow(f"{quoted(location, 80)} is neither a URL nor the name of {article} {kind} file")
        try:
            with locate(location).open("rb") as file:
                data = file.read(MAX_MEDIA_BYTES + 1)
        except OSError as error:
            raise BadRow(f"cannot read {location}: {error.strerror}") from None
        if len(data) > MAX_MEDIA_BYTES:
            raise BadRow(f"{location} is over {MAX_MEDIA_BYTES >> 20} MiB")
        urls.append(data_url(media_type, data))
    return urls


def is_shallow(value: Any, levels: int = MAX_DEPTH) -> bool:
    if levels <= 0:
        return False
    if isinstance(value, dict):
        return all(is_shallow(each, levels - 1) for each in value.values())
    if isinstance(value, list):
        return all(is_shallow(each, levels - 1) for each in value)
    return True


def _with_prompt_in_place(row: Json) -> Json:
    """A column of texts may hold messages, and one of messages a text."""
    if are_messages(row.get("text")):
        return {name: value for name, value in row.items() if name != "text"} | {"messages": row["text"]}
    messages = row.get("messages")
    if isinstance(messages, str) and not messages.lstrip().startswith(("[", "{")):
        return {name: value for name, value in row.items() if name != "messages"} | {"text": messages}
    return row


def _plain_content(row: Json) -> Content | None:
    """Most rows are one text, which needs none of the checks."""
    texts = [row["text"]] if "text" in row else row.get("texts")
    is_one_text = type(texts) is list and len(texts) == 1 and type(texts[0]) is str
    if not texts or not is_one_text or ("text" in row and "texts" in row):
        return None
    return Content(texts, role=STATED_ROLE)


def _right_answers(cell: Any) -> list[str]:
    """One, a list of them, or as SQuAD has them, an object with that list under `text`."""
    value = structured(cell)
    if isinstance(value, dict) and "text" in value:
        value = value["text"]
    answers = value if isinstance(value, list) else [value]
    if any(isinstance(each, dict | list) for each in answers):
        raise BadRow("the expected answer must be a text, a number or a list of them")
    return [text for each in answers if each is not None and (text := str(each).strip())]


def content_of(row: Json, locate: Callable[[str], Path]) -> Content | None:
    """None for a row that gives only lengths. `locate` finds the media files that a row names."""
    if row.keys() <= PLAIN_FIELDS and (plain := _plain_content(row)):
        return plain
    row = _with_prompt_in_place(row)
    texts = texts_in(row)
    nested = {
        name: structured(row[name]) for name in ("messages", "payload", "extra", "passages", "tools") if name in row
    }
    if not is_shallow([*nested.values(), row.get("context"), row.get("system")]):
        raise BadRow(f"it is nested over {MAX_DEPTH} levels deep")
    if isinstance(nested.get("messages"), list):
        nested["messages"] = list(map(_message, nested["messages"]))
    if nested.get("tools") and isinstance(nested.get("extra", {}), dict):
        nested["extra"] = nested.get("extra", {}) | {"tools": nested["tools"]}
    media = {
        f"{kind}s": _media(row, kind, locate)
        for kind in ("image", "audio", "video")
        if kind in row or f"{kind}s" in row
    }
    if row.get("context"):
        texts[None] = ["\n\n".join([*texts[None], *words_in(row["context"])])]
    system = row.get("system")
    if isinstance(system, dict):  # as Gemini has it
        system = system.get("parts", system)
    role = str(row.get("role", "user")).strip().lower()
    if ROLES.get(role) in ("user", "assistant"):
        role = ROLES[role].lower()  # a new object, as STATED_ROLE is
    fields = {
        "texts": texts[None],
        **media,
        "query": row.get("query") or next(iter(texts.get("query", [])), None),
        "expected": _right_answers(row.get("expected")),
        "passages": texts.get("passages") or texts.get("passage") or [],
        "role": role,
        "system": "\n\n".join(words_in(system)) if isinstance(system, list) else system,
    }
    try:
        content = msgspec.convert(fields | nested, Content)
    except msgspec.ValidationError as error:
        raise BadRow(str(error).replace("$.", "")) from None
    if content.query and not content.texts and not content.passages:  # it is a prompt, with nothing to rank
        content.texts = [content.query]
    if content.says_something:
        return content
    if "input_length" not in row:
        raise EmptyRow("it has no text, media, messages, payload or input_length")
    return content if content.extra or content.system else None


def without_last_answer(messages: list[Json]) -> tuple[list[Json], str | None]:
    """The messages that a model would be given, and what it said."""
    end = len(messages)
    while end and messages[end - 1].get("role") == "assistant":
        end -= 1
    if end == len(messages):
        return messages, None
    said = [each.get("content") or str(each.get("tool_calls") or "") for each in messages[end:]]
    return messages[:end], " ".join(words_in(said))


def answer_text(value: Any) -> str | None:
    """The text of a recorded answer: a text, a message, a chat that ends with it, or an API's whole reply."""
    parsed = structured(value)
    if isinstance(parsed, str):
        return parsed
    if are_messages(parsed) or (isinstance(parsed, dict) and parsed.keys() & {"choices", "role"}):
        value = parsed
    if isinstance(value, list) and are_messages(value):
        value = value[-1]
    if isinstance(value, dict) and isinstance(value.get("choices"), list) and value["choices"]:
        value = value["choices"][0]
    if isinstance(value, dict) and is_shallow(value):
        return " ".join(words_in(value.get("message", value))) or None
    return value if isinstance(value, str) else None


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
