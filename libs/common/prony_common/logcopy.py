"""A run's log as a stream of bytes that is the same each time, so that a copy can go on from its own length."""

import struct
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from pathlib import Path
from typing import BinaryIO

import msgspec

from prony_common.archive import whole_log
from prony_common.bus import Bus, LogGone
from prony_common.messages import RunRegistration
from prony_common.subjects import Subjects

REGISTRATION, DATASET, TOKENIZER, ENTRY = range(4)
HEAD = struct.Struct("<BQ")


async def _frames(bus: Bus, run: str, results: Path) -> AsyncGenerator[tuple[int, bytes]]:
    if not (registration := await bus.get(run)):
        raise LogGone(f"The run {run} is not on the bus.")
    plan = msgspec.json.decode(registration, type=RunRegistration).plan
    subjects = Subjects(plan.namespace, plan.run)
    yield REGISTRATION, registration
    for kind, name, needed in (
        (DATASET, subjects.dataset_blob, plan.workload.dataset and plan.workload.multi_turn),
        (TOKENIZER, subjects.tokenizer_blob, plan.workload.vocabulary.tokenizer),
    ):
        if needed:
            yield kind, await bus.get_blob(name) or b""
    async with aclosing(whole_log(bus, subjects, results, to_the_end=False)) as entries:
        async for data in entries:
            yield ENTRY, data


async def copy_of(bus: Bus, run: str, results: Path, offset: int) -> AsyncGenerator[bytes]:
    """With all that is needed to build the results from it."""
    async with aclosing(_frames(bus, run, results)) as frames:
        async for kind, data in frames:
            if offset < (size := HEAD.size + len(data)):
                yield (HEAD.pack(kind, len(data)) + data)[offset:]
            offset = max(0, offset - size)


def read_copy(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Up to the last whole frame."""
    while len(head := file.read(HEAD.size)) == HEAD.size:
        kind, length = HEAD.unpack(head)
        if file.tell() + length > size:
            return
        yield kind, file.read(length)
