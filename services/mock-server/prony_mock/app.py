"""The mock server's HTTP routes: OpenAI's chat and completions, /v1/models, /health and metrics."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any
from uuid import uuid4

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import Meta, Struct
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from prony_mock.batcher import Sequence
from prony_mock.gpus import Gpus
from prony_mock.model import Model
from prony_mock.settings import Settings

MAX_BODY_BYTES = 64 << 20
WORDS = (" the", " brake", " turns", " power", " into", " heat", " and", " shows", " how", " much")


class Part(Struct):
    text: str = ""


class Turn(Struct):
    content: str | list[Part] | None = None


class StreamOptions(Struct):
    include_usage: bool = False


class Ask(Struct):
    model: str | None = None
    messages: list[Turn] = []
    prompt: str = ""
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions | None = None

    def words(self) -> list[str]:
        contents = (turn.content or "" for turn in self.messages)
        texts = (each if isinstance(each, str) else " ".join(part.text for part in each) for each in contents)
        return " ".join([self.prompt, *texts]).split()


class Cut(Exception):
    """Makes the HTTP server drop the connection."""


class Bucket:
    """Lets through `rate` requests a second, and a second's worth at once."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._tokens = max(1, rate)
        self._filled = time.monotonic()

    def take(self) -> bool:
        before = self._filled
        self._filled = time.monotonic()
        self._tokens = min(max(1, self._rate), self._tokens + (self._filled - before) * self._rate)
        self._tokens -= (allowed := self._tokens >= 1)
        return allowed or not self._rate


async def _buffered(events: AsyncGenerator[bytes], count: int) -> AsyncIterator[bytes]:
    held = []
    async with aclosing(events):
        async for event in events:
            held.append(event)
            if len(held) == count:
                yield b"".join(held)
                held.clear()
    yield b"".join(held)


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _refusal(status: int, message: str) -> Response:
    return _json({"error": {"message": message, "code": status}}, status)


class Answer:
    def __init__(
        self, model: Model, settings: Settings, sequence: Sequence, chat: bool, may_stop: bool, dice: random.Random
    ) -> None:
        self._model = model
        self._sequence = sequence
        self._chat = chat
        self._stall = settings.stall_seconds if dice.random() < settings.stall_rate else 0
        self._cut = dice.random() < settings.cut_rate
        self._finish = "length"
        if may_stop and dice.random() < settings.short_rate:
            sequence.limit = dice.randint(1, 1 + sequence.limit // 2)
            self._finish = "stop"
        self._envelope = {"id": f"cmpl-{uuid4().hex}", "created": int(time.time()), "model": settings.model}

    async def _words(self) -> AsyncIterator[tuple[str, str | None]]:
        async with aclosing(self._model.generate(self._sequence)) as numbers:
            async for number in numbers:
                if number == self._sequence.limit // 2:
                    await asyncio.sleep(self._stall)
                    if self._cut:
                        raise Cut
                yield WORDS[number % len(WORDS)], self._finish if number + 1 == self._sequence.limit else None

    def _usage(self) -> dict[str, Any]:
        sequence = self._sequence
        return {
            "prompt_tokens": len(sequence.prompt),
            "completion_tokens": sequence.generated,
            "total_tokens": sequence.size,
            "prompt_tokens_details": {"cached_tokens": sequence.cached},
        }

    def _event(self, choice: dict[str, Any] | None, **more: Any) -> bytes:
        kind = "chat.completion.chunk" if self._chat else "text_completion"
        choices = [{"index": 0, **choice}] if choice else []
        return b"data: %s\n\n" % msgspec.json.encode({**self._envelope, "object": kind, "choices": choices, **more})

    async def streamed(self, with_usage: bool) -> AsyncGenerator[bytes]:
        if self._chat:
            yield self._event({"delta": {"role": "assistant", "content": ""}, "finish_reason": None})
        async for word, finish in self._words():
            piece = {"delta": {"content": word}} if self._chat else {"text": word}
            yield self._event({**piece, "finish_reason": finish})
        yield (self._event(None, usage=self._usage()) if with_usage else b"") + b"data: [DONE]\n\n"

    async def whole(self) -> AsyncIterator[bytes]:
        text = "".join([word async for word, _ in self._words()])
        piece = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        kind = "chat.completion" if self._chat else "text_completion"
        choices = [{"index": 0, **piece, "finish_reason": self._finish}]
        yield msgspec.json.encode({**self._envelope, "object": kind, "choices": choices, "usage": self._usage()})


def create_app(model: Model, settings: Settings) -> FastAPI:
    app = FastAPI(openapi_url=None)
    dice = random.Random(settings.seed)
    gpus = Gpus(settings, model.batcher)
    bucket = Bucket(settings.rate_limit)
    logging.getLogger("uvicorn.error").addFilter(lambda log: not (log.exc_info and log.exc_info[0] is Cut))

    @app.get("/health")
    async def health() -> Response:
        return Response()

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(model.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/dcgm/metrics")
    async def gpu_metrics() -> Response:
        return Response(gpus.metrics(), media_type="text/plain")

    @app.get("/v1/models")
    async def models() -> Response:
        return _json({"object": "list", "data": [{"id": settings.model, "object": "model", "owned_by": "prony"}]})

    @app.post("/v1/chat/completions")
    @app.post("/v1/completions")
    async def complete(request: Request) -> Response:
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                return _refusal(413, f"The request is over {MAX_BODY_BYTES >> 20} MiB.")
        try:
            ask = msgspec.json.decode(body, type=Ask)
        except (ValueError, RecursionError) as error:
            return _refusal(400, str(error))
        sequence = Sequence(ask.words(), ask.max_completion_tokens or ask.max_tokens or settings.output_tokens)
        if ask.model not in (None, settings.model):
            return _refusal(404, f"The model `{ask.model}` does not exist.")
        if not sequence.prompt:
            return _refusal(400, "The request has no prompt.")
        if sequence.size + sequence.limit > settings.kv_tokens:
            return _refusal(400, f"This model's maximum context length is {settings.kv_tokens} tokens.")
        if len(model.batcher.waiting) + len(model.batcher.running) >= settings.max_batch + settings.max_queue:
            return _refusal(429, "The queue is full.")
        if not bucket.take():
            return _refusal(429, "Rate limit exceeded.")
        if dice.random() < settings.error_rate:
            return _refusal(500, "A simulated error.")
        answer = Answer(model, settings, sequence, "chat" in request.url.path, not ask.ignore_eos, dice)
        if not ask.stream:
            return StreamingResponse(answer.whole(), media_type="application/json")
        events = answer.streamed(with_usage=bool(ask.stream_options and ask.stream_options.include_usage))
        stream = _buffered(events, settings.buffer_events) if settings.buffer_events > 1 else events
        return StreamingResponse(stream, media_type="text/event-stream")

    return app
