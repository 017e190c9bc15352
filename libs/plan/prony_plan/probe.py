"""Checks a server before the load: its model list, then one request for one token."""

import re
from collections.abc import Callable, Mapping
from time import monotonic, sleep
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from prony_common.errors import PronyError
from prony_common.plan import Endpoint
from prony_plan.client import CERTIFICATE_FIX, MAX_BODY_BYTES, SKIP, WANTS_CERTIFICATE, Answer, Client
from prony_plan.model_list import PLACEHOLDER, ModelList, list_models
from prony_plan.settings.server import EndpointConfig
from prony_workload.datasets.packed import Content
from prony_workload.endpoints import api_of
from prony_workload.endpoints.api import LIMIT_FIELDS, Json, message_of
from prony_workload.forms import encode_form
from prony_workload.media import add_sample
from prony_workload.reply import Reply, TokenlessReply, error_in_body
from prony_workload.requests import extra_inputs, merged

TOKEN_LIMIT_S = 120
# OpenAI's Responses API takes no lower limit, and its reasoning models refuse one that ends their thinking at once.
ROOMY_LIMIT = 16
LENGTH_FIELDS = (*LIMIT_FIELDS, "min_tokens", "n_predict", "n", "best_of")
UNNAMED = "default"
REFUSALS = (400, 422)
NAMES_LIMIT = re.compile("|".join([*LIMIT_FIELDS, "output limit"]))
TOO_LOW = re.compile(r"at least|minimum|greater|higher|larger|too (low|small)|was reached|>=", re.I)
NO_SUCH_MODEL = re.compile(
    r"(model|deployment).*(not.found|not exist|n't exist|not served|not available|not loaded)"
    r"|(unknown|invalid|unsupported|no such|no available|no workers|no route)\b.{0,30}\bmodel",
    re.I | re.S,
)


class ProbeFailed(PronyError):
    """The server cannot be reached, or does not answer as an LLM server does."""


class Tried(NamedTuple):
    request: Json
    answer: Answer
    reply: Reply


def try_request(client: Client, endpoint: Endpoint, model: str, prompt: str, limit: int, read: int) -> Tried:
    """Sends a request like those of the load, and hangs up after `read` tokens."""
    api = api_of(client.credentials.complete(endpoint))
    turn = Content([prompt], query="hello", passages=[prompt])
    if api.needs:
        add_sample(turn, api.needs)
    extra = extra_inputs(endpoint, client.credentials)
    request = merged(
        api.body(endpoint, model, [message_of(turn)], turn, limit),
        {key: value for key, value in extra.items() if key not in LENGTH_FIELDS},
    )
    reply = api.reply()

    def enough(piece: bytes) -> bool:
        reply.feed(piece, 0)
        return len(reply.stamps) >= read or reply.over

    body = encode_form(request) if endpoint.multipart else msgspec.json.encode(request)
    try:
        answer = client.ask(client.path, body, TOKEN_LIMIT_S, enough)
    except ConnectionError as error:
        raise PronyError(str(error), "Check the port in --url, and whether it needs https://.") from None
    failure = reply.end(0) if answer.status < 300 else None
    if failure and failure.code and 400 <= failure.code < 500:  # a refusal may come inside a stream
        answer = Answer(failure.code, failure.message.encode())
    return Tried(request, answer, reply)


def _is_temporary(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _blames_model(answer: Answer) -> bool:
    text = answer.body[:2000].decode(errors="replace")
    if "<html" in text.lower():
        return False
    return bool(NO_SUCH_MODEL.search(text)) or (answer.status == 404 and "model" in text.lower())


class Probe:
    """It adapts `endpoint` to the server. A `patient` one is tried again, so it lets no temporary failure pass."""

    def __init__(self, endpoint: Endpoint, client: Client, note: Callable[[str], None], patient: bool) -> None:
        self.endpoint = endpoint
        self.listed = ModelList()
        self.template_tokens: int | None = None
        self._client = client
        self._note = note
        self._patient = patient
        self._is_model_given = bool(endpoint.models)
        self._limit = 1

    def read_list(self, required: bool) -> None:
        """A list is `required` to hold the models when the user waits for just that."""
        server = self._client.name
        listed = self.listed = list_models(self._client, api_of(self.endpoint))
        if required and not listed.names:
            raise PronyError(f"{server} lists no models.", "Wait longer, or use --wait-for-model-mode inference.")
        if not self._is_model_given:
            self.endpoint = replace(self.endpoint, models=(listed.real_names or listed.names)[:1])
            if len(listed.real_names) > 1:
                count = len(listed.real_names)
                first = listed.real_names[0]
                self._note(f"The server lists {count} models; using the first, {first}. --model picks another.")
        if required and (missing := next(filter(listed.lacks, self.endpoint.models), None)):
            raise listed.not_served(server, missing)

    def check_replies(self) -> None:
        """Of the first model, and of every other that the list does not vouch for."""
        first, *others = self.endpoint.models or [UNNAMED]
        doubted = [model for model in others if self.listed.names and not self.listed.find(model)]
        for model in dict.fromkeys([first, *doubted]):
            self._check_reply(model)

    def _check_reply(self, model: str) -> None:
        while True:
            # One token more than the limit may be a miscount; two show that the limit is ignored.
            tried = try_request(self._client, self.endpoint, model, "hello", self._limit, read=self._limit + 2)
            if tried.answer.status not in REFUSALS or not self._adapt(tried):
                break
        answer = tried.answer
        if answer.status < 300:
            self._judge(tried)
            self._note_doubtful_name(model)
        elif answer.status in REFUSALS and _wants_higher_limit(answer):
            self._note(
                f"{self._client.said(answer)} The test asked for only {self._limit} tokens, so the run continues."
            )
        elif self._patient or not _is_temporary(answer.status) or self._refuses_name(model, answer):
            raise self._refusal(model, answer)
        else:
            self._note(f"{self._client.said(answer)} That may be temporary, so the run continues.")
            if self.listed.lacks(model):
                self._note(f"The server does not list the model {model!r}. {self.listed.suggestion(model)}")

    def _adapt(self, tried: Tried) -> bool:
        """Whether the refusal names something that can be sent in another way."""
        endpoint = self.endpoint
        text = tried.answer.body.decode(errors="replace")
        is_too_low = _wants_higher_limit(tried.answer)
        if "max_completion_tokens" in text and "max_completion_tokens" in tried.request and not is_too_low:
            self.endpoint = replace(endpoint, legacy_max_tokens=True)
            self._note("The server refuses max_completion_tokens, so max_tokens is sent.")
            return not endpoint.legacy_max_tokens  # a template may write the field whatever the setting says
        if "stream_options" in text and endpoint.ask_usage and endpoint.streaming:
            self.endpoint = replace(endpoint, ask_usage=False)
            self._note("The server refuses stream_options, so usage is not asked for.")
            return True
        if NAMES_LIMIT.search(text) and self._limit < ROOMY_LIMIT:
            self._limit = ROOMY_LIMIT
            return True
        return False

    def _refuses_name(self, model: str, answer: Answer) -> bool:
        """A router answers 503 for a model that none of its workers has, and it will never have an unlisted one."""
        is_doubtful = self.listed.lacks(model) or self.listed.names == [PLACEHOLDER]
        return is_doubtful and _blames_model(answer)

    def _refusal(self, model: str, answer: Answer) -> PronyError:
        said = self._client.said(answer)
        listed = self.listed
        blames_model = _blames_model(answer)
        is_named = model.encode() in answer.body
        if WANTS_CERTIFICATE.search(said):
            return PronyError(said, CERTIFICATE_FIX)
        if answer.status in (401, 403) and not (blames_model and listed.lacks(model)):
            return PronyError(said, "Pass the right key with --api-key, or in PRONY_API_KEY.")
        if listed.lacks(model) and (blames_model or is_named):
            return listed.not_served(self._client.name, model, self._client.said(answer, "It"))
        if model == PLACEHOLDER and not self._is_model_given:
            cause = f"{self._client.name} lists its model as {model!r}, and refuses a request with that name."
            fix = "Pass --model with the name that the server behind it lists."
            return PronyError(f"{cause} {self._client.said(answer, 'It')}", fix)
        if blames_model:
            return PronyError(said, "Pass --model with a name that the server knows.")
        if answer.status in REFUSALS:
            fix = f"Check --model, --extra-inputs, --endpoint-type and the scheme in --url. {SKIP}"
        else:
            fix = "Check the path in --url, and --endpoint-type; --endpoint PATH replaces the type's path."
        if listed.lacks(model):
            fix = f"The server lists {listed.shown()}, and not {model!r}. {listed.suggestion(model)} {fix}"
        return PronyError(said, fix)

    def _note_doubtful_name(self, model: str) -> None:
        if self.listed.lacks(model):
            self._note(
                f"The server accepts the model {model!r} but lists only {self.listed.shown()}. "
                "Some servers accept any name."
            )
        elif model == PLACEHOLDER and not self._is_model_given:
            self._note(f"The server lists its model as {model!r}. --model gives the results the real name.")

    def _judge(self, tried: Tried) -> None:
        request, answer, reply = tried
        if answer.compression:
            raise PronyError(
                f"{self._client.name} compresses its replies with {answer.compression}, and Prony cannot time those.",
                "Turn compression off for this route in the server or its proxy, and send no Accept-Encoding --header.",
            )
        if answer.hung_up:
            self.endpoint = replace(self.endpoint, connection_reuse="never")
        if self.template_tokens is None and reply.usage[0] > 0:
            self.template_tokens = reply.usage[0] - 1
        is_unreadable = reply.failure and reply.failure.type in ("EmptyReply", "MalformedReply")
        if max(len(reply.stamps), reply.usage[1]) > self._limit + 1:
            if "max_completion_tokens" in request:
                self.endpoint = replace(self.endpoint, legacy_max_tokens=True)
                self._note("The server ignores max_completion_tokens, so max_tokens is sent.")
        elif is_unreadable and isinstance(reply, TokenlessReply):
            if len(answer.body) < MAX_BODY_BYTES:  # the probe reads no more of a large image
                cause = f"{self._client.said(answer)} {reply.EMPTY}"
                raise PronyError(cause, "Check the port and path in --url, and --endpoint-type.")
        elif is_unreadable and b"choices" not in answer.body and b"data:" not in answer.body:
            cause = f"{self._client.said(answer)} That is not an LLM's reply."
            raise PronyError(cause, "Check the port and path in --url.")


def _wants_higher_limit(answer: Answer) -> bool:
    message = error_in_body(answer.body)
    return bool(NAMES_LIMIT.search(message) and TOO_LOW.search(message))


class Probed(NamedTuple):
    endpoint: Endpoint
    """With its model, and with the request fields that the servers take."""
    owner: str
    template_tokens: int | None
    lists: dict[str, ModelList]
    """By URL."""


def _check(server: Probe, config: EndpointConfig) -> None:
    waiting = config.wait_for_model_timeout > 0
    wanted = config.probe or waiting
    if wanted or not server.endpoint.models:
        server.read_list(required=waiting and config.wait_for_model_mode != "inference")
    models_suffice = waiting and config.wait_for_model_mode == "models"
    # A video takes minutes, and the server would still be at it when the load began.
    can_try = server.endpoint.type != "raw" and not api_of(server.endpoint).makes_jobs
    if wanted and can_try and not models_suffice:
        server.check_replies()


def probe(
    endpoint: Endpoint, config: EndpointConfig, secrets: Mapping[str, str], note: Callable[[str], None]
) -> Probed:
    deadline = monotonic() + config.wait_for_model_timeout
    lists = {}
    for url in endpoint.urls:
        client = Client(endpoint, url, secrets)
        if proxy := client.ignored_proxy():
            note(f"{proxy} is ignored: Prony connects directly, so that it measures the server. --proxy sets one.")
        server = Probe(endpoint, client, note, patient=config.wait_for_model_timeout > 0)
        while True:
            try:
                _check(server, config)
                break
            except PronyError as error:
                if monotonic() >= deadline:
                    raise ProbeFailed(error.cause, error.fix) from None
                sleep(max(0, min(config.wait_for_model_interval, deadline - monotonic())))
        endpoint = server.endpoint
        lists[url] = server.listed
        if not endpoint.models:
            if api_of(endpoint).needs_model and endpoint.type != "raw":
                raise ProbeFailed(f"{url} does not list its models.", "Name one with --model.")
            endpoint = replace(endpoint, models=[UNNAMED])
    return Probed(endpoint, server.listed.owner, server.template_tokens, lists)
