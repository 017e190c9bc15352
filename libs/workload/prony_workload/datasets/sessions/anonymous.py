"""Prony's own trace, which `prony dataset anonymize` writes: a header line, and then a line for each session.

It has numbers only, apart from the three roles. Times are nanoseconds. Blocks are runs of ids: [first, count].
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.json import encode

from prony_common.errors import UsageError
from prony_common.plan import MAX_TURNS, DatasetInfo
from prony_workload.datasets.packed import NO_TIME
from prony_workload.datasets.reshaping import MAX_HASH_IDS
from prony_workload.datasets.sessions.graph import MAX_AGENTS, NO_IDS, Ids, Request, Session, check_size
from prony_workload.datasets.sessions.reading import Reading
from prony_workload.datasets.steps import MAX_STEPS, Wait
from prony_workload.datasets.values import MAX_TOKENS

VERSION = 1
FIX = "Write the file again with prony dataset anonymize."

Tokens = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
Number = Annotated[int, Meta(ge=0, le=1 << 62)]


class Versioned(Struct):
    format: Literal["prony-trace"]
    version: int


class Header(Versioned):
    block_size: Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
    timed: bool
    """The sessions' times are on one clock."""
    graphs: bool
    """Otherwise a session's requests are the turns of one conversation."""
    history: bool = False
    """Requests carry the replies that the server gives: those with `continues`, or each turn after the first."""


class Sent(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    input_tokens: Tokens
    output_tokens: Tokens | None = None
    at_ns: Number | None = None
    delay_ns: Number | None = None
    blocks: list[tuple[Number, Tokens]] = []
    agent: Annotated[int, Meta(ge=0, le=max(MAX_AGENTS, MAX_STEPS))] = 0
    model: Tokens | None = None
    waits: list[tuple[Number, Number, bool]] = []
    parts: list[tuple[Literal["system", "user", "assistant"], Tokens]] = []
    continues: Number | None = None
    """The request whose prompt and reply come before this one's `input_tokens`."""


class Line(Struct, forbid_unknown_fields=True):
    requests: Annotated[list[Sent], Meta(min_length=1)]


def _runs(ids: Ids) -> list[tuple[int, int]]:
    if not len(ids):
        return []
    starts = np.append(0, np.flatnonzero(np.diff(ids) != 1) + 1)
    return list(zip(ids[starts].tolist(), np.diff(starts, append=len(ids)).tolist(), strict=True))


def _sent(request: Request, session: Session, header: Header) -> Sent:
    sent = Sent(
        request.input_tokens,
        None if request.output_tokens < 0 else request.output_tokens,
        None if request.at == NO_TIME else request.at,
        (request.delay_ns or None) if request.row_delay == NO_TIME else request.row_delay,
        _runs(request.ids),
        request.agent,
        request.model,
        [(wait.step, wait.delay_ns, wait.from_send) for wait in request.waits],
        list(request.parts),  # type: ignore[arg-type]
    )
    if header.history and request.continues is not None:
        earlier = session[request.continues]
        sent.input_tokens = max(0, request.input_tokens - earlier.input_tokens - max(0, earlier.output_tokens))
        sent.blocks = []
        sent.continues = request.continues if header.graphs else None
    return sent


def anonymous_lines(sessions: Iterable[Session], info: DatasetInfo, block_size: int, history: bool) -> Iterator[bytes]:
    header = Header("prony-trace", VERSION, block_size, info.timed, info.graphs, history)
    yield encode(header) + b"\n"
    for session in sessions:
        for request in (session[number] for number in {each.continues for each in session} if number is not None):
            request.ids = request.ids[: request.input_tokens // block_size]  # without those of its reply
        yield encode(Line([_sent(request, session, header) for request in session])) + b"\n"


def _faults(line: Line, header: Header) -> Iterator[str]:
    if not header.graphs and len(line.requests) > MAX_TURNS:
        yield f"it has over {MAX_TURNS:,} turns"
    if header.timed and line.requests[0].at_ns is None:
        yield "its first request has no time"
    for number, sent in enumerate(line.requests):
        if any(step >= number for step, _, _ in sent.waits):
            yield f"request {number} waits for one that is not before it"
        is_waited_for = any(not from_send for _, _, from_send in sent.waits)
        if sent.continues is not None and not (header.history and sent.continues < number and is_waited_for):
            yield f"request {number} continues one that it does not follow"
        if sent.parts and sum(tokens for _, tokens in sent.parts) != sent.input_tokens:
            yield f"the parts of request {number} do not add up to its input_tokens"
        partial = 0 if header.graphs else header.block_size - 1
        if sum(count for _, count in sent.blocks) * header.block_size > sent.input_tokens + partial:
            yield f"request {number} has more blocks than tokens"


def _request(sent: Sent, reading: Reading, place: str) -> Request:
    request = Request(sent.input_tokens, -1 if sent.output_tokens is None else sent.output_tokens)
    request.ids = np.concatenate([NO_IDS, *(np.arange(first, first + count) for first, count in sent.blocks)])
    if sent.at_ns is not None and (reading.graphs or reading.source.reads_times):
        request.at = sent.at_ns
    if reading.graphs:
        request.agent = sent.agent
        request.model = sent.model
        request.continues = sent.continues
        if sent.input_tokens:
            request.parts = tuple(sent.parts) or (("user", sent.input_tokens),)
        request.delay_ns = reading.delay(sent.delay_ns or 0, place)
        request.waits = [Wait(step, reading.delay(delay, place), from_send) for step, delay, from_send in sent.waits]
    elif sent.delay_ns is not None and reading.source.reads_times:
        request.row_delay = reading.delay(sent.delay_ns, place)
    return request


def read_anonymous(reading: Reading) -> Iterator[Session]:
    documents = reading.documents()
    if not (first := next(documents, None)):
        return
    if (version := first.read_as(Versioned, FIX).version) != VERSION:
        raise UsageError(f"{first.place}: it has version {version}, and this Prony reads {VERSION}.", "Update Prony.")
    header = first.read_as(Header, FIX)
    reading.block_size = header.block_size
    reading.graphs = header.graphs
    reading.history = header.history
    reading.timed = header.timed and reading.source.reads_times
    reading.say(f"prompts are made from blocks of {header.block_size} tokens")
    blocks = 0
    for document in documents:
        line = document.read_as(Line, FIX + " Replay one such file at a time.")
        check_size(document.place, len(line.requests), waits=sum(len(sent.waits) for sent in line.requests))
        for fault in _faults(line, header):
            raise UsageError(f"{document.place}: {fault}.", FIX)
        blocks += sum(count for sent in line.requests for _, count in sent.blocks)
        if blocks > MAX_HASH_IDS:
            cause = f"{document.place}: the prompts have over {MAX_HASH_IDS:,} blocks."
            raise UsageError(cause, "Read fewer sessions, with --num-dataset-entries.")
        yield [_request(sent, reading, document.place) for sent in line.requests]
