"""Builds any request of a run from its phase and index."""

from bisect import bisect
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct
from msgspec.json import encode

from prony_common.credentials import Credentials
from prony_common.plan import Endpoint, Phase, Plan
from prony_common.records import UNKNOWN, Asked, Media
from prony_common.request_traces import request_traces
from prony_workload.cache_bust import marked, marked_body
from prony_workload.carried import media_in
from prony_workload.connecting import Destination, destination_of
from prony_workload.datasets.packed import Content, Dataset
from prony_workload.datasets.steps import Step
from prony_workload.draws import Purpose, chance
from prony_workload.endpoints import api_of
from prony_workload.endpoints.api import LIMIT_FIELDS, Json, has_several_choices, message_of
from prony_workload.forms import encode_form
from prony_workload.reply import Reply
from prony_workload.script import Script, Turn
from prony_workload.sessions import Conversation, Ready, Session

BATCH_OVERRIDES = ("model", "stream", "stream_options", *LIMIT_FIELDS)
MARK = "\0prompt\0"
MAX_FORMS = 8192


def extra_inputs(endpoint: Endpoint, credentials: Credentials) -> Json:
    return credentials.fill_in(endpoint.extra)


def merged(body: Json, extra: Json) -> Json:
    """Extra inputs go at the top level, except in TGI's API, which keeps them under `parameters`."""
    if "parameters" in body and "inputs" in body:
        flat = {name: value for name, value in extra.items() if name != "parameters"}
        nested = extra.get("parameters", {})
        return body | {"parameters": body["parameters"] | flat | nested}
    return body | extra


def _is_continued(conversation: Conversation) -> bool:
    return conversation.session is not None and conversation.turn in conversation.session.graph.continued


def _is_plain(message: Json) -> bool:
    return len(message) == 2 and "role" in message and isinstance(message.get("content"), str)


class Request(Struct, gc=False):
    body: bytes
    # The values of a destination's `own_headers`.
    id: bytes
    session: bytes
    trace: bytes
    asked_input: int
    asked_output: int | None
    media: Media | None = None
    get_path: str | None = None
    """Makes it a GET of this path, with no body."""
    asked: Asked | None = None
    """In a run that checks its replies."""
    has_own_fields: bool = False
    """Whether the body has more than plain prompts and the plan's fields. Only then can it hold unknown secrets."""

    def headers(self, destination: Destination) -> dict[str, str]:
        values = (self.id, self.session, self.session, self.trace)
        own = {name: value.decode() for name, value in zip(destination.own_headers, values, strict=True) if name}
        if self.get_path:
            shared = {name: value for name, value in destination.headers.items() if name.lower() != "content-type"}
            return shared | own | {"Accept": "*/*"}
        return destination.headers | own | {"Content-Length": str(len(self.body))}


class Requests:
    def __init__(self, plan: Plan, credentials: Credentials, dataset: Dataset | None = None) -> None:
        workload = plan.workload
        endpoint = credentials.complete(plan.endpoint)
        self._plan = plan
        self._endpoint = endpoint
        self.api = api_of(endpoint)
        self._extra = self._extra_inputs(credentials)
        self._script = Script(workload, dataset)
        self._has_preamble = bool(workload.system_prompt or workload.system_tokens or workload.context_tokens)
        self._id_formats = [plan.request_id_format(phase).encode() for phase in range(len(plan.phases))]
        self._traces = request_traces(plan.run)
        self.destinations = [destination_of(url, endpoint, credentials, bool(self._traces)) for url in endpoint.urls]
        self._cumulative_weights = list(accumulate(endpoint.model_weights or []))
        limits = (self._extra.get(field) for field in LIMIT_FIELDS)
        self._fixed_limit = next((limit for limit in limits if isinstance(limit, int) and 0 < limit < 2**31), None)
        self._form = lru_cache(MAX_FORMS)(self._new_form)
        is_plain = self._script.is_plain and not self._has_preamble and not endpoint.template
        self._encode = encode_form if endpoint.multipart else encode
        self._uses_forms = is_plain and not endpoint.multipart and len(self._form(0, None)[0]) == 2
        self._asks_length = self.api.generates and self.api.takes_limit
        self._busts_cache = workload.cache_bust_at != "none"
        self._session_formats = [self._id_formats[plan.phase_of_sessions(phase)] for phase in range(len(plan.phases))]
        self._script.turn(plan.phases[0], 0, 0)  # fills the caches now, so that the first request is not late

    def _extra_inputs(self, credentials: Credentials) -> Json:
        return extra_inputs(self._endpoint, credentials)

    def begin(self, phase: int, index: int) -> Conversation:
        """A session's first request."""
        lap, destination = divmod(index, len(self.destinations))
        weights = self._cumulative_weights
        if weights:
            model = bisect(weights[:-1], weights[-1] * chance(self._plan.workload.seed, Purpose.MODEL, phase, index))
        else:
            model = lap % len(self._endpoint.models)  # so that every URL gets every model
        conversation = Conversation(phase, index, destination, model)
        planned = self._plan.phases[phase]
        if planned.multi_turn:
            speedup = planned.replay.speedup if planned.replay else 1
            conversation.session = Session(
                self._script.graph(planned, index), model, len(self._endpoint.models), speedup
            )
            conversation.session.place_first(conversation)
        return conversation

    def build(self, conversation: Conversation) -> Request:
        phase = self._plan.phases[conversation.phase]
        if self._uses_forms and not conversation.session:
            text, tokens, limit = self._script.plain_turn(phase.first + conversation.index, 0)
            form, conversation.several = self._form(conversation.model, limit)
            body = encode(text).join(form)
            media = None
            has_own_fields = False
        else:
            body, tokens, limit, media, has_own_fields = self._body(conversation, phase)
        request_id, session_id, trace = self._ids(conversation)
        asked_output = (self._fixed_limit or limit) if self._asks_length else None
        return Request(body, request_id, session_id, trace, tokens, asked_output, media, has_own_fields=has_own_fields)

    def _ids(self, conversation: Conversation) -> tuple[bytes, bytes, bytes]:
        id_format = self._id_formats[conversation.phase]
        session_id = request_id = id_format % (conversation.turn, conversation.index)
        if session := conversation.session:
            agent = session.graph.steps[conversation.turn].agent
            session_id = self._session_formats[conversation.phase] % (agent, conversation.index)
        trace = self._traces.header(conversation.phase, conversation.index, conversation.turn) if self._traces else b""
        return request_id, session_id, trace

    def _new_form(self, model: int, limit: int | None) -> tuple[list[bytes], bool]:
        """The JSON before and after the text of a plain prompt, and whether it asks for several choices."""
        content = Content([MARK])
        name = self._endpoint.models[model]
        body = self.api.body(self._endpoint, name, [message_of(content)], content, None if self._fixed_limit else limit)
        body = merged(body, self._extra)
        return encode(body).split(encode(MARK)), has_several_choices(body)

    def _turn(self, conversation: Conversation, phase: Phase) -> Turn:
        latest = conversation.session.prompts if conversation.session else None
        return self._script.turn(phase, phase.first + conversation.index, conversation.turn, latest)

    def _body(self, conversation: Conversation, phase: Phase) -> tuple[bytes, int, int | None, Media | None, bool]:
        """With its input's length, its output's limit, its media, and whether it has fields of its own."""
        content, tokens, limit = self._turn(conversation, phase)
        model = self._endpoint.models[conversation.model]
        if content.payload is not None:
            body = self._body_from_file(content.payload, model, limit)
            has_own_fields = True
        else:
            if self._has_preamble or content.system:
                self._add_preamble(conversation, phase.first + conversation.index, content.system)
            messages = conversation.history + (content.messages or [message_of(content)])
            has_own_fields = bool(content.extra or self._endpoint.template) or not all(map(_is_plain, messages))
            tokens += conversation.tokens
            if _is_continued(conversation) and self._keeps_history(conversation, content):
                conversation.history = messages
                conversation.tokens = tokens
            if self._busts_cache:
                messages = marked(messages, self._plan, conversation.phase, conversation.index)
            body = self.api.body(self._endpoint, model, messages, content, None if self._fixed_limit else limit)
        if self._extra or content.extra:
            body = merged(body, self._extra | (content.extra or {}))
        if content.payload is not None:
            if self._busts_cache:
                body = marked_body(body, self._plan, conversation.phase, conversation.index)
            if self.api.with_usage and "stream_options" not in self._extra:
                body = self.api.with_usage(self._endpoint, body)
            if not body.keys() & LIMIT_FIELDS:  # --osl does not change such a body, so no length was asked for
                limit = None
        conversation.several = has_several_choices(body)
        tokens = tokens if self.api.takes_text else UNKNOWN
        return self._encode(body), tokens, limit, media_in(body, content), has_own_fields

    def _keeps_history(self, conversation: Conversation, content: Content) -> bool:
        """A row with `messages` has its whole conversation, unless it is a step in a graph."""
        return self._script.has_graphs or not content.messages

    def new_reply(self, conversation: Conversation) -> Reply:
        """For the turn that was built last."""
        if conversation.several and self.api.choices_reply:
            return self.api.choices_reply()
        return self.api.reply()

    def _add_preamble(self, conversation: Conversation, number: int, own_system: str | None) -> None:
        step = conversation.session.graph.steps[conversation.turn] if conversation.session else Step()
        if step.continues is None:
            system, context, conversation.tokens = self._script.preamble(number, is_subagent=step.agent > 0)
            texts = {"system": "\n\n".join(filter(None, [system, own_system])), "user": context}
            conversation.history = [{"role": role, "content": text} for role, text in texts.items() if text]
        elif own_system:
            conversation.history = [*conversation.history, {"role": "assistant", "content": own_system}]

    def _body_from_file(self, payload: Json, model: str, limit: int | None) -> Json:
        """A batch file was written for another server, so it gets this run's model and streaming."""
        info = self._plan.workload.dataset
        if not info or info.format != "openai-batch":
            return payload
        if payload.keys() & LIMIT_FIELDS:
            limit = None
        ours = self.api.body(self._endpoint, model, [], Content(), limit)
        overrides = {name: value for name, value in ours.items() if name in BATCH_OVERRIDES}
        return {name: value for name, value in payload.items() if name != "stream_options"} | overrides

    def _message_of(self, reply: Reply, conversation: Conversation) -> Json:
        return {"role": "assistant", "content": reply.texts()[0]}

    def follow(self, conversation: Conversation, session: Session, reply: Reply | None, at: int) -> Ready:
        """Ends a request, whose `reply` is None if it failed."""
        if reply and conversation.history and _is_continued(conversation):
            choices = reply.choices or [reply]  # the conversation goes on with the first
            conversation.history = [*conversation.history, self._message_of(choices[0], conversation)]
            _, output_tokens, reasoning_tokens, _ = reply.usage
            answer_tokens = max(0, output_tokens - max(0, reasoning_tokens))
            conversation.tokens += answer_tokens // len(choices) or len(choices[0].stamps)
        return session.ended(conversation, at, reply is not None)

    def pause(self, conversation: Conversation) -> tuple[int, int | None]:
        """The think time before a request, and its own time in a trace."""
        if not conversation.turn:
            return 0, None
        return self._script.pause(self._plan.phases[conversation.phase].first + conversation.index, conversation.turn)
