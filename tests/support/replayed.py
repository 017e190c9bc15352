"""A run's results from replies with given arrival times. The real recorder and records-manager run, but no clock."""

import asyncio
from contextlib import closing
from dataclasses import dataclass, field
from types import SimpleNamespace

import msgspec

from prony_common.credentials import Credentials
from prony_common.messages import BatchPart, Drained, Joined, PhaseStarted
from prony_common.plan import MILLISECOND, SECOND, Phase
from prony_common.records import CANCELLED, FAILED, SUCCEEDED, Failure
from prony_records.recovery import StoredLog, recover
from prony_worker.recorder import Recorder
from prony_workload.endpoints import APIS
from support.plans import make_plan
from support.processes import records_in, summary_in
from support.scripted import delta

START_NS = 5 * SECOND
SHIFT_NS = 1_700_000_000 * SECOND


@dataclass
class Played:
    """One request. Times are in ms since it was sent. With `cut`, it ends at `end` for that reason."""

    pieces: list[tuple[float, bytes]] = field(default_factory=list)
    asked: int | None = 8
    cut: Failure | None = None
    end: float = 0
    several: bool = False
    asked_input: int = 10
    start: float = 0


def stream(count=8, first=20, gap=5, finish="length", usage=8, text="a ", **more_usage):
    pieces = [(first + gap * number, delta(content=text)) for number in range(count)]
    if finish:
        counts = None if usage is None else {"prompt_tokens": 10, "completion_tokens": usage, **more_usage}
        pieces.append((pieces[-1][0], delta(finish, counts)))
    return pieces


def _record(recorder, index, played, api):
    def at(milliseconds):
        return START_NS + round((played.start + milliseconds) * MILLISECOND)

    reply = api.choices_reply() if played.several else api.reply()
    for milliseconds, data in played.pieces:
        reply.feed(data, at(milliseconds))
    exchange = SimpleNamespace(
        reply=reply,
        conversation=SimpleNamespace(index=index, turn=0, phase=0, destination=0, model=0, several=played.several),
        first_byte=at(played.pieces[0][0]) if played.pieces else 0,
        request=SimpleNamespace(asked_input=played.asked_input, asked_output=played.asked),
        **dict.fromkeys(["due", "ready", "began", "sent", "written"], at(0)),
        **dict.fromkeys(["reused", "reopened", "bytes_sent", "received", "doubtful"], 0),
    )
    if played.cut:
        recorder.record(exchange, at(played.end), CANCELLED if played.cut.code == 499 else FAILED, played.cut)
    else:
        end = at(played.pieces[-1][0])
        failure = reply.end(end)
        recorder.record(exchange, end, FAILED if failure else SUCCEEDED, failure)


def log_entries(requests, kind="chat", keep_texts=False, per_batch=3):
    clock = SimpleNamespace(shift=SHIFT_NS, wall_offset=SHIFT_NS, uncertainty=0, steps=0)
    yield Joined("worker")
    yield PhaseStarted(0, START_NS + SHIFT_NS)
    with closing(Recorder(clock, Credentials([]), [], keep_texts, trust_usage=True)) as recorder:
        recorder.phase = 0
        for number, first in enumerate(range(0, len(requests), per_batch)):
            for index, played in enumerate(requests[first : first + per_batch], start=first):
                _record(recorder, index, played, APIS[kind])
            yield BatchPart("worker", number, 0, 1, msgspec.msgpack.encode(recorder.batch(0, False)))
    yield Drained(1, [])


def replay(folder, requests, kind="chat", tokenizer=None, per_batch=3, **plan_fields):
    """Returns the summary, and the records in the order of `requests`."""
    plan = make_plan("http://127.0.0.1:9", Phase(concurrency=len(requests), requests=len(requests)), type=kind)
    plan = msgspec.structs.replace(plan, **plan_fields)

    async def entries():
        for entry in log_entries(requests, kind, bool(tokenizer), per_batch):
            yield entry

    asyncio.run(recover(StoredLog(plan, None, tokenizer, entries()), folder, "The log ended too early."))
    return summary_in(folder), sorted(records_in(folder), key=lambda record: record["metadata"]["session_num"])
