"""Builds any request of a run from its phase and index."""

import ssl
from bisect import bisect
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec.json import encode

from prony_common.credentials import Credentials
from prony_common.plan import Endpoint, Plan
from prony_common.request_traces import request_traces
from prony_workload.datasets.packed import Content, Dataset
from prony_workload.draws import Purpose, chance
from prony_workload.endpoints import api_of
from prony_workload.endpoints.api import LIMIT_FIELDS, Json, message_of
from prony_workload.reply import Reply
from prony_workload.script import Script


class Destination(NamedTuple):
    """Where requests go. `path` includes the query."""

    host: str
    port: int
    tls: bool
    path: str
    headers: dict[str, str]


def destination_of(url: str, endpoint: Endpoint, credentials: Credentials) -> Destination:
    parts = urlsplit(url)
    headers = {
        "Host": parts.netloc,
        "User-Agent": "prony",
        "Accept": "text/event-stream" if endpoint.streaming else "application/json",
        "Accept-Encoding": "identity",
        "Content-Type": "application/json",
    }
    api = api_of(endpoint)
    headers.update(api.headers)
    if credentials.api_key:
        headers["Authorization"] = f"Bearer {credentials.api_key}"
        if api.key_header:
            headers[api.key_header] = credentials.api_key
    for secret, value in credentials.values.items():
        if secret.place == "header":
            headers = {name: old for name, old in headers.items() if name.lower() != secret.name.lower()}
            headers[secret.name] = value
    path = parts.path + (f"?{credentials.query}" if credentials.query else "")
    tls = parts.scheme == "https"
    return Destination(parts.hostname or "", parts.port or (443 if tls else 80), tls, path, headers)


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=endpoint.ca_certificates)
    context.set_alpn_protocols(["http/1.1"])
    # Python 3.13 would refuse private CAs that curl and earlier Pythons accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if endpoint.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def extra_inputs(endpoint: Endpoint, credentials: Credentials) -> Json:
    return endpoint.extra | {key.name: value for key, value in credentials.values.items() if key.place == "body"}


def merged(body: Json, extra: Json) -> Json:
    """Extra inputs go at the top level, except in TGI's API, which keeps them under `parameters`."""
    if "parameters" in body and "inputs" in body:
        nested = extra.get("parameters", {})
        return body | {
            "parameters": body["parameters"] | {k: v for k, v in extra.items() if k != "parameters"} | nested
        }
    return body | extra


class Conversation:
    """One conversation's progress. It stays with one worker, one URL and one model."""

    __slots__ = ("history", "index", "kept", "model", "phase", "target", "tokens", "turn", "turns")

    def __init__(self, phase: int, index: int, turns: int, target: int, model: int) -> None:
        self.phase = phase
        self.index = index
        self.turns = turns
        self.target = target
        self.model = model
        self.turn = self.tokens = 0
        self.history: list[Json] = []
        self.kept: Any = None  # its own connection, where it has one

    @property
    def remaining(self) -> int:
        return self.turns - self.turn


Request = tuple[bytes, int, int | None]
"""Its bytes, and the input and output lengths that it asks for."""


class Requests:
    def __init__(self, plan: Plan, credentials: Credentials, dataset: Dataset | None = None) -> None:
        workload = plan.workload
        endpoint = plan.endpoint
        self._plan = plan
        self._endpoint = endpoint
        self.api = api_of(endpoint)
        self._extra = extra_inputs(endpoint, credentials)
        self._script = Script(workload, dataset)
        self._keeps_history = not workload.dataset or workload.dataset.history
        self._has_preamble = bool(workload.system_prompt or workload.system_tokens or workload.context_tokens)
        self._id_formats = [plan.request_id_format(phase).encode() for phase in range(len(plan.phases))]
        self.targets = [destination_of(url, endpoint, credentials) for url in endpoint.urls]
        self._traces = request_traces(plan.run)
        self._heads = [self._head(target) for target in self.targets]
        self._model_cuts = list(accumulate(endpoint.model_weights or []))
        limits = (self._extra.get(field) for field in LIMIT_FIELDS)
        self._fixed_limit = next((limit for limit in limits if isinstance(limit, int) and 0 < limit < 2**31), None)
        self._script.turn(plan.phases[0], 0, 0)  # what is built on first use is built now, before anything is due

    def _head(self, target: Destination) -> bytes:
        """A format for the request's head, given its own id, its conversation's id twice, its trace and its length."""
        given = {name.lower() for name in target.headers}
        lines = [f"POST {target.path} HTTP/1.1", *(f"{name}: {value}" for name, value in target.headers.items())]
        head = "\r\n".join(lines).replace("%", "%%")
        for name in ("X-Request-ID", "X-Correlation-ID", self._endpoint.session_header):
            head += "%.0s" if name.lower() in given else f"\r\n{name.replace('%', '%%')}: %s"
            given.add(name.lower())
        head += "\r\ntraceparent: %s" if self._traces and "traceparent" not in given else "%.0s"
        return f"{head}\r\nContent-Length: %d\r\n\r\n%s".encode()

    def begin(self, phase: int, index: int) -> Conversation:
        turns = self._script.turn_count(self._plan.phases[phase], index)
        lap, target = divmod(index, len(self._heads))
        if cuts := self._model_cuts:
            model = bisect(cuts[:-1], cuts[-1] * chance(self._plan.workload.seed, Purpose.MODEL, phase, index))
        else:
            model = lap % len(self._endpoint.models)  # so that every URL gets every model
        return Conversation(phase, index, turns, target, model)

    def build(self, conversation: Conversation) -> Request:
        """The conversation's next turn."""
        phase = self._plan.phases[conversation.phase]
        content, tokens, limit = self._script.turn(phase, phase.first + conversation.index, conversation.turn)
        model = self._endpoint.models[conversation.model]
        if content.payload is not None:
            body = self._given_body(content.payload, model, limit)
        else:
            if self._has_preamble or content.system:
                self._open(conversation, phase.first + conversation.index, content.system)
            messages = conversation.history + (content.messages or [message_of(content)])
            tokens += conversation.tokens
            if self._keeps_history and not content.messages:
                conversation.history = messages
                conversation.tokens = tokens
            body = self.api.body(self._endpoint, model, messages, content, None if self._fixed_limit else limit)
        if self._extra or content.extra:
            body = merged(body, self._extra | (content.extra or {}))
        payload = encode(body)
        id_format = self._id_formats[conversation.phase]
        session = id_format % (0, conversation.index)
        own = id_format % (conversation.turn, conversation.index) if conversation.turn else session
        parent = self._traces.header(conversation.phase, conversation.index, conversation.turn) if self._traces else b""
        wire = self._heads[conversation.target] % (own, session, session, parent, len(payload), payload)
        return wire, tokens, (self._fixed_limit or limit) if self.api.generates else None

    def _open(self, conversation: Conversation, number: int, own_system: str | None) -> None:
        if not conversation.turn:
            system, context, conversation.tokens = self._script.preamble(number)
            texts = {"system": "\n\n".join(filter(None, [system, own_system])), "user": context}
            conversation.history = [{"role": role, "content": text} for role, text in texts.items() if text]
        elif own_system:
            conversation.history = [*conversation.history, {"role": "assistant", "content": own_system}]

    def _given_body(self, payload: Json, model: str, limit: int | None) -> Json:
        """A batch file was written for another server, so it gets this run's model and streaming."""
        info = self._plan.workload.dataset
        if not info or info.format != "openai-batch":
            return payload
        ours = self.api.body(self._endpoint, model, [], Content(), None if payload.keys() & LIMIT_FIELDS else limit)
        kept = {
            name: value for name, value in ours.items() if name in ("model", "stream", "stream_options", *LIMIT_FIELDS)
        }
        return {name: value for name, value in payload.items() if name != "stream_options"} | kept

    def follow(self, conversation: Conversation, reply: Reply | None) -> tuple[int, int | None] | None:
        """Takes a turn's reply, or None if it had none. Gives the next turn's think time and its time in a trace."""
        conversation.turn += 1
        if conversation.turn == conversation.turns or (reply is None and self._keeps_history):
            return None
        if reply and self._keeps_history and conversation.history:
            conversation.history = [*conversation.history, {"role": "assistant", "content": reply.texts()[0]}]
            conversation.tokens += max(0, reply.usage[1] - max(0, reply.usage[2])) or len(reply.stamps)
        return self._script.pause(self._plan.phases[conversation.phase].first + conversation.index, conversation.turn)
