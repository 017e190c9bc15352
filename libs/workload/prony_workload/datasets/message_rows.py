"""Tables with one message in each row. They become one row for each conversation."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from prony_common.errors import UsageError
from prony_workload.datasets.account import Account, flag_for
from prony_workload.datasets.contents import Json, first_given, role_of
from prony_workload.datasets.names import by_meaning, plain_name
from prony_workload.datasets.source import Source
from prony_workload.datasets.tables import BLOCK_ROWS, Block
from prony_workload.datasets.times import times_in, unix_unit

CONVERSATION_IDS = (
    "message_tree_id",
    "conversation_id",
    "session_id",
    "thread_id",
    "chat_id",
    "dialog_id",
    "dialogue_id",
    "conv_id",
    "ticket_id",
    "case_id",
    "room_id",
)
SPEAKER = re.compile("(sender|speaker|author|from)(type|role)?|message(role|type)")
# In a table, an agent answers a customer. In a request it would be a role of its own.
ANSWERING = re.compile("(support|virtual|human)?agent|support|operator")
IS_BOT = re.compile("(is|from)(bot|user|human|assistant|ai|agent)")
POSITION = re.compile("(turn|message|msg)(index|idx|number|num|no|order)|turn(id)?|position|seq|sequence(number)?")
TURN_ORDER: dict[str | None, int] = {"system": 0, "user": 1}
SAMPLE_ROWS = 100


def _first_named(block: Block, names: Iterable[str | None]) -> list[str]:
    return [name for each in names if each for name in block.named(each)][:1]


def _text_column(block: Block) -> list[str]:
    return _first_named(block, ("content", "message", "text"))


def _role(speaker: object) -> object:
    return "assistant" if isinstance(speaker, str) and ANSWERING.fullmatch(plain_name(speaker[:40])) else speaker


def _speaker_column(block: Block) -> list[str]:
    """A sender may also be a person's name, so its values decide."""
    for name in (name for name in block.columns if SPEAKER.fullmatch(plain_name(name))):
        roles = {role_of({"role": _role(cell)}) for cell in block.columns[name][:SAMPLE_ROWS]}
        if None not in roles and roles >= {"user", "assistant"}:
            return [name]
    return []


def names_speakers(block: Block) -> bool:
    return bool(_speaker_column(block) and _text_column(block))


def _threads(messages: list[Json], kind: str, account: Account) -> Iterator[list[Json]]:
    """Where messages name their parents, each first one is followed by its best ranked reply, or else its first."""
    ids = {message["id"] for message in messages} - {None}
    replies: dict[str | None, list[Json]] = {}
    for message in messages:
        replies.setdefault(message["parent"] if message["parent"] in ids else None, []).append(message)
    if replies.keys() == {None}:
        yield messages
        return
    left_out = {id(message): message for message in messages}
    for first in replies.pop(None, []):
        thread = [first]
        while others := replies.pop(thread[-1]["id"], None):
            thread.append(next((each for each in others if each["rank"] in ("0", "0.0")), others[0]))
        for message in thread:
            del left_out[id(message)]
        yield thread
    for message in left_out.values():
        place = _place(message, kind)
        account.count("Left out, as another reply to the same message is followed", place, noun="message")


def _order_column(block: Block, source: Source) -> list[str]:
    positions = [name for name in block.columns if POSITION.fullmatch(plain_name(name))]
    times = _first_named(block, [source.columns.get("timestamp")]) or by_meaning(block.columns).get("timestamp", [])
    return [*positions, *times, *_first_named(block, ("message_id", "id"))][:1]


def _order_keys(cells: list[object]) -> list[float] | None:
    """None unless each is a number, or each a time."""
    if None in cells:
        return None
    with suppress(ValueError):
        return [float(str(cell)) for cell in cells]
    with suppress(UsageError):
        return list(times_in(Block("", "", range(len(cells)), {"timestamp": cells}), "timestamp", None).tolist())
    return None


def _answered(conversation: list[Json]) -> int:
    return list(pairwise(map(role_of, conversation))).count(("user", "assistant"))


def _sort(conversations: list[list[Json]], column: str, kind: str, account: Account) -> None:
    """An export may have the newest message first. A question and its answer may share a turn's number or a second.

    An id may be random and a `time` may be a latency, so their order counts only where it answers more questions.
    """
    messages = [message for conversation in conversations for message in conversation]
    if not (keys := _order_keys([message["order"] for message in messages])):
        return
    is_sure = POSITION.fullmatch(plain_name(column)) or (unix_unit(keys[0]) and not plain_name(column).endswith("id"))
    for message, key in zip(messages, keys, strict=True):
        message["order"] = key
    for conversation in conversations:
        if any(later["order"] < earlier["order"] for earlier, later in pairwise(conversation)):
            ordered = sorted(conversation, key=lambda message: (message["order"], TURN_ORDER.get(role_of(message), 2)))
            if is_sure or _answered(ordered) > _answered(conversation):
                account.used.setdefault(column, "the order of the messages")
                account.count(f"Sorted by {column[:60]}", _place(conversation[0], kind), noun="conversation")
                conversation[:] = ordered


def _place(message: Json, kind: str) -> str:
    return Block("", kind, [message["line"]], {}).place(0)


def _on_unused_ids(block: Block, account: Account) -> list[str]:
    names = [name for name in account.unused() if name in block.columns and plain_name(name).endswith("id")]
    grouping = [name for name in names if 1 < len(set(map(str, block.columns[name]))) < len(block)]
    return [
        f"The rows are one conversation. If {name[:60]} tells several apart, pass {flag_for('session_id', name)}."
        for name in grouping[:1]
    ]


def on_unread_speakers(block: Block, unused: list[str]) -> list[str]:
    """For a table whose rows are each sent as a prompt."""
    speakers = [name for name in unused if SPEAKER.fullmatch(plain_name(name)) or IS_BOT.fullmatch(plain_name(name))]
    if not (speakers and _first_named(block, CONVERSATION_IDS) and _text_column(block)):
        return []
    return [
        f"Each row is sent as a prompt, whatever its {speakers[0][:60]} is. "
        "If some are replies, add a column named role that holds user or assistant."
    ]


def grouped(blocks: Iterable[Block], source: Source, account: Account) -> Iterator[Block]:
    """Without ids, the table is one conversation. It begins at its first message's time only if the user says so."""
    conversations: dict[str, list[Json]] = {}
    speakers: list[str] = []
    for block in blocks:
        ids = _first_named(block, [source.columns.get("session_id"), *CONVERSATION_IDS])
        speakers = block.named("role")[:1] or speakers or _speaker_column(block)
        texts = _text_column(block)
        starts = _first_named(block, [source.columns.get("timestamp")]) if source.reads_times else []
        links = {"id": block.named("message_id") or block.named("id"), "parent": block.named("parent_id")}
        links["rank"] = block.named("rank")
        if is_tree := links["id"] and links["parent"]:
            account.used |= {names[0]: f"the message's {link}" for link, names in links.items() if names}
        order = _order_column(block, source) if ids and not is_tree else []
        for name in block.columns:
            account.see(name)
        for names, meaning in ((ids, "session_id"), (speakers, "role"), (texts, "text"), (starts, "timestamp")):
            account.used |= dict.fromkeys(names, meaning)
        fields = {"role": speakers, "content": texts, "order": order, "start": starts}
        for line, row in zip(block.lines, block.rows(), strict=True):
            message = {field: first_given(row, tuple(names)) for field, names in fields.items()}
            message["role"] = _role(message["role"])
            message["content"] = message["content"] or ""
            for link, names in links.items():
                value = first_given(row, tuple(names))
                message[link] = None if value is None else str(value)
            conversations.setdefault(str(first_given(row, tuple(ids))), []).append(message | {"line": line})
    if not ids and not is_tree:
        account.remarks += _on_unused_ids(block, account)
    for column in order:
        _sort(list(conversations.values()), column, block.kind, account)
    threads = [thread for each in conversations.values() for thread in _threads(each, block.kind, account)]
    for start in range(0, len(threads), BLOCK_ROWS):
        some = threads[start : start + BLOCK_ROWS]
        found = Block(block.source, block.kind, [thread[0]["line"] for thread in some], {"conversations": some})
        for column in starts:
            found.columns["timestamp"] = [thread[0]["start"] for thread in some]
            found.origins["timestamp"] = column
        yield found
