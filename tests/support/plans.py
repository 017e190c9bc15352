"""Plans for tests, and a whole run inside the test's own process."""

import asyncio
import json

import msgspec
import uvloop

from prony._launch import wiring
from prony_common.bus.memory import MemoryBus
from prony_common.messages import Finished, RunRegistration
from prony_common.plan import Endpoint, Length, Phase, Plan, Workload
from prony_common.runlog import RunLog
from prony_common.service import race
from prony_workload.tokenizer import common_words
from support.processes import records_in, summary_in


def make_plan(url="http://127.0.0.1:9", *phases, vocabulary=None, isl=8, slos=None, workers=1, **endpoint):
    return Plan(
        run="0123456789ab",
        namespace="test",
        endpoint=Endpoint(urls=[f"{url}/v1/chat/completions"], models=["scripted"], **endpoint),
        workload=Workload(seed=1, vocabulary=vocabulary or common_words(), isl=Length(isl), osl=Length(6)),
        phases=list(phases) or [Phase(concurrency=2, requests=4)],
        slos=slos or {},
        workers=workers,
    )


def run_here(plan, folder, tokenizer=None, bus=None):
    """The real services and sockets, on the in-process bus. Returns the summary and the records."""

    bus = bus or MemoryBus()

    async def run():
        log = RunLog(bus, plan)
        await bus.create_log(log.subjects.log_name, log.subjects.log)
        await bus.put(plan.run, msgspec.json.encode(RunRegistration(plan, [], {}, "test")))
        if tokenizer:
            await bus.put_blob(log.subjects.tokenizer_blob, tokenizer)
        services = wiring.run_services(folder, "test") | {"worker": wiring.new_worker("test")}
        outcome = anext(entry async for entry in log.follow(log.subjects.results) if isinstance(entry, Finished))
        await race(asyncio.wait_for(outcome, 100), *(wiring.host(name, work, bus) for name, work in services.items()))

    uvloop.run(run())
    return summary_in(folder), records_in(folder)


def word_tokenizer():
    """Knows every second common word, and spells the others letter by letter."""
    letters = [chr(code) for code in range(33, 127)]
    known = ["[UNK]", *letters, *(f"##{letter}" for letter in letters), *common_words().openers[::2]]
    model = {
        "type": "WordPiece",
        "vocab": {piece: number for number, piece in enumerate(dict.fromkeys(known))},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    parts = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    definition = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    return json.dumps(definition | parts).encode()
