"""Before the load: whether the server takes the run's tools and schema, and how many canaries it gets right."""

import random
import re
from collections.abc import Callable
from time import monotonic

from msgspec.json import encode
from msgspec.structs import replace

from prony_common.errors import PronyError
from prony_common.plan import Canaries, Endpoint, Replies
from prony_plan.client import SKIP, Client
from prony_plan.probe import REFUSALS, TOKEN_LIMIT_S, ProbeFailed, try_request
from prony_plan.run import CheckedRun
from prony_workload import canaries
from prony_workload.endpoints import api_of
from prony_workload.endpoints.tools import FIELDS
from prony_workload.reply import Reply
from prony_workload.requests import extra_inputs

DEFAULT_COUNT = 200
DEFAULT_SECONDS = 60
FEWEST = 10
RETRIES = 10
REASONING_LIMIT = 2048
TEST_LIMIT = 64
NAMES_RULES = re.compile(r"tool|schema|grammar|response_format|output_config|text\.format", re.I)
CUT_SHORT = re.compile(r"EOF|max_\w*tokens|pars(e|ing) tool call", re.I)  # the test's own limit is to blame


def _try_rules(client: Client, endpoint: Endpoint, replies: Replies) -> None:
    if endpoint.type not in FIELDS or not (fields := FIELDS[endpoint.type](replies.rules)):
        return
    with_rules = replace(endpoint, extra=fields | endpoint.extra)
    answer = try_request(client, with_rules, endpoint.models[0], "hello", TEST_LIMIT, read=1).answer
    text = answer.body[:2000].decode(errors="replace")
    if answer.status in (*REFUSALS, 500, 501) and NAMES_RULES.search(text) and not CUT_SHORT.search(text):
        raise ProbeFailed(client.said(answer), f"Start the server so that it takes the tools or the schema. {SKIP}")


class Examiner:
    """Asks one canary at a time, of the models and URLs in the proportions of the load."""

    def __init__(self, endpoint: Endpoint, clients: list[Client], settings: Canaries) -> None:
        self._endpoint = endpoint
        self._clients = clients
        self._settings = settings
        self._salt = random.getrandbits(48)

    def _code(self, number: int) -> str:
        return canaries.code_of(self._salt, number)

    def _ask(self, number: int) -> Reply | None:
        """None if the request failed."""
        endpoint = self._endpoint
        client = self._clients[number % len(self._clients)]
        [model] = random.Random(self._salt + number).choices(endpoint.models, endpoint.model_weights)
        extra = extra_inputs(endpoint, client.credentials)
        whole = client.credentials.complete(endpoint)
        body = canaries.body_of(self._code(number), self._settings, whole, model, extra)
        reply = api_of(endpoint).reply()

        def is_over(piece: bytes) -> bool:
            reply.feed(piece, 0)
            return reply.over

        try:
            answer = client.ask(client.path, encode(body), TOKEN_LIMIT_S, is_over)
        except (ConnectionError, PronyError):
            return None
        return reply if answer.status < 300 and not reply.end(0) else None

    def _adapt(self) -> None:
        """Some models refuse a temperature, and those that reason need room for it."""
        if not (reply := self._ask(-1)):
            self._settings = replace(self._settings, greedy=False)
            reply = self._ask(-1)
        if not reply or reply.reasoning or reply.usage[2] > 0 or reply.answer.lstrip().startswith(b"<think"):
            self._settings = replace(self._settings, limit=REASONING_LIMIT)

    def _is_right(self, number: int) -> bool | None:
        reply = self._ask(number)
        if not reply:
            return None
        text = reply.texts()[0]
        if canaries.codes_in(text) - {self._code(number)}:
            cause = "Even when idle, the server answered a canary with the code of another request."
            raise PronyError(cause, "Streams or cache entries are mixed up. Check the server, and any proxy before it.")
        return self._code(number) in text

    def score(self, count: int | None, note: Callable[[str], None]) -> Canaries:
        deadline = monotonic() + DEFAULT_SECONDS
        self._adapt()
        right = 0
        missed = []
        for number in range(count or DEFAULT_COUNT):
            if number >= FEWEST and (not right or (not count and monotonic() > deadline)):
                break
            is_right = self._is_right(number)
            right += bool(is_right)
            if is_right is False:
                missed.append(number)
        if right and self._settings.greedy and any(map(self._is_right, missed[:RETRIES])):
            note(
                "The idle server got a canary wrong, and then right, at temperature 0. It samples anyway, or it "
                "damages replies even when idle. The canaries can show only what the load adds to that."
            )
        return replace(self._settings, idle_right=right, idle_asked=right + len(missed))


class IdleServer:
    """It remembers the answers, so that no later run of a sweep is compared with a server that the load has harmed."""

    def __init__(self) -> None:
        self._tried: set[bytes] = set()
        self._scores: dict[bytes, tuple[Canaries, list[str]]] = {}

    def completed(self, run: CheckedRun, endpoint: Endpoint) -> Replies | None:
        """The run's `replies`, with the idle server's score."""
        if not (replies := run.replies):
            return None
        clients = [Client(endpoint, url, run.secrets.variables) for url in endpoint.urls]
        if run.config.endpoint.probe and (key := encode([endpoint, replies.rules])) not in self._tried:
            _try_rules(clients[0], endpoint, replies)
            self._tried.add(key)
        if not replies.canaries:
            return replies
        count = run.config.replies.canary_baseline
        if (key := encode([endpoint, count])) not in self._scores:
            notes: list[str] = []
            self._scores[key] = Examiner(endpoint, clients, replies.canaries).score(count, notes.append), notes
        scored, notes = self._scores[key]
        for text in notes:
            run.note(text)
        return replace(replies, canaries=replace(scored, share=replies.canaries.share))
