"""Formats in which a row holds a whole conversation. It becomes one row for each turn."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from prony_workload.datasets.account import Account, quoted
from prony_workload.datasets.contents import (
    SPEAKER_KEYS,
    TEXT_KEYS,
    BadRow,
    EmptyRow,
    Json,
    first_given,
    role_of,
    structured,
    texts_in,
)
from prony_workload.datasets.names import plain_name
from prony_workload.datasets.tables import Block, block_of

PAIRS = (
    ("human", "assistant"),
    ("user", "assistant"),
    ("user", "bot"),
    ("input", "output"),
    ("question", "answer"),
    ("prompt", "response"),
)
TRANSCRIPT = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")
SPEED_BENCH_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED"
TOOLS_LEFT_OUT = "Left out, as tool calls and their results cannot be replayed"

Tell = Callable[[str, str], None]
"""Counts something that was left out of the current row, by its reason and its noun."""


def _list_in(row: Json, name: str) -> list[Any]:
    value = structured(row.get(name))
    if not value:
        raise EmptyRow(f"{name} must be a list with at least one item")
    if not isinstance(value, list):
        raise BadRow(f"{name} must be a list with at least one item")
    return value


def _messages(row: Json) -> Iterator[Json]:
    """From a list of messages, of pairs or of alternating texts, or from a transcript."""
    value = row.get("conversations")
    if isinstance(value, str) and TRANSCRIPT.match(value.lstrip()):
        _, *pieces = TRANSCRIPT.split(value.lstrip())
        yield from ({"role": role, "content": text} for role, text in zip(pieces[::2], pieces[1::2], strict=True))
        return
    items = _list_in(row, "conversations")
    items = [each for item in items for each in (item if isinstance(item, list) else [item])]
    for number, item in enumerate(items):
        if isinstance(item, str):
            yield {"role": "assistant" if number % 2 else "user", "content": item}
            continue
        if not isinstance(item, dict):
            raise BadRow("conversations must be a list of JSON objects")
        message = {plain_name(key): value for key, value in item.items()}
        pair = None if role_of(message) else next((pair for pair in PAIRS if pair[0] in message), None)
        if not pair:
            yield message
            continue
        said = {"system": message.get("system"), "user": message[pair[0]], "assistant": message.get(pair[1])}
        yield from ({"role": role, "content": text} for role, text in said.items() if text)


def _text_of(message: Json, tell: Tell) -> str | None:
    text = first_given(message, TEXT_KEYS)
    if not isinstance(text, list):
        return text if isinstance(text, str) else None
    parts = [first_given(part, TEXT_KEYS[1:]) if isinstance(part, dict) else part for part in text]
    for part in parts:
        if not isinstance(part, str):
            tell("Left out of a conversation, as only its text is replayed", "part")
    return "\n".join(part for part in parts if isinstance(part, str))


def dialogue_turns(row: Json, tell: Tell) -> Iterator[Json]:
    turn: Json = {}
    for message in _messages(row):
        role = role_of(message)
        text = _text_of(message, tell)
        if role == "tool" or (role == "assistant" and (message.get("toolcalls") or message.get("functioncall"))):
            tell(TOOLS_LEFT_OUT, "message")
        elif not role or text is None:
            speaker = quoted(first_given(message, SPEAKER_KEYS))
            raise BadRow(f"each message needs a text, and must be from a user, a model or the system: {speaker}")
        elif role == "user":
            turn["texts"] = [*turn.get("texts", []), text]
        elif role == "system" or "texts" not in turn:  # if the model speaks first, that is context, not a reply
            turn["system"] = "\n\n".join(filter(None, [turn.get("system"), text]))
        else:
            yield turn | {"answer": text}
            turn = {}
    if "texts" in turn:
        yield turn
    elif turn:
        tell("Left out, as no message from a user follows", "message")


def listed_turns(row: Json, tell: Tell) -> Iterator[Json]:
    turns = [{"text": turn} if isinstance(turn, str) else turn for turn in _list_in(row, "turns")]
    if not all(isinstance(turn, dict) for turn in turns):
        raise BadRow("turns must be a list of JSON objects or of texts")
    if any(role_of(turn) == "assistant" and "text" not in turn for turn in turns):
        return dialogue_turns({"conversations": turns}, tell)
    turns = [{"text" if key == "content" else key: value for key, value in turn.items()} for turn in turns]
    if any(str(turn.get("text")).startswith(SPEED_BENCH_PLACEHOLDER) for turn in turns):
        raise BadRow("it has a placeholder for its text, which SPEED-Bench's own script fills in")
    if len(turns) > 1 and role_of(turns[0]) == "system":
        system = {plain_name(key): value for key, value in turns.pop(0).items()}
        turns[0]["system"] = " ".join(texts_in(system)[None])
    return iter(turns)


def payload_turns(row: Json, _: Tell) -> Iterator[Json]:
    return ({"payload": payload} for payload in _list_in(row, "payloads"))


TURNS_OF = {"conversations": dialogue_turns, "turns": listed_turns, "payloads": payload_turns}


def flatten(block: Block, field: str, leaves_out: bool, account: Account) -> tuple[Block, list[int]]:
    """The turns, and the row that each is from. With `leaves_out`, a conversation with nothing to send is no error."""
    turns: list[Json] = []
    owners: list[int] = []
    for number, row in enumerate(block.rows()):
        left_out: list[tuple[str, str]] = []
        try:
            own = list(TURNS_OF[field](row, lambda what, noun: left_out.append((what, noun))))  # noqa: B023
            if not own:
                raise EmptyRow("the conversation has no message from a user")
        except BadRow as error:
            if not leaves_out or not isinstance(error, EmptyRow):
                raise block.error(number, str(error), "Correct or remove that row.") from None
            own = []
            left_out = [("Left out, as there is no message from a user", "conversation")]
        for what, noun in left_out:
            account.count(what, block.place(number), noun=noun)
        turns += own
        owners += [number] * len(own)
    return block_of(block.source, block.kind, [block.lines[owner] for owner in owners], turns), owners
