"""Checks a server before the load: its model list, then one request for one token."""

import http.client
import ipaddress
import json
import socket
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from time import monotonic, sleep
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from prony_common.credentials import Credentials
from prony_common.errors import PronyError, nearest
from prony_common.plan import Endpoint
from prony_plan.settings.server import EndpointConfig
from prony_workload.datasets.packed import Content
from prony_workload.endpoints import api_of
from prony_workload.endpoints.api import LIMIT_FIELDS, message_of
from prony_workload.reply import Reply, error_in_body
from prony_workload.requests import destination_of, extra_inputs, merged, tls_context

CONNECT_LIMIT_S = 2
LOCAL_LIST_LIMIT_S = 2
LIST_LIMIT_S = 10
TOKEN_LIMIT_S = 120
HANG_UP_S = 0.025
MAX_BODY_BYTES = 8 << 20
LENGTH_FIELDS = (*LIMIT_FIELDS, "min_tokens", "n_predict", "n", "best_of")
UNNAMED = "default"
SKIP = "If the server is right as it is, skip this check with --no-probe."


class ProbeFailed(PronyError):
    """The server cannot be reached, or does not answer as an LLM server does."""


class Probe:
    def __init__(
        self,
        endpoint: Endpoint,
        url: str,
        secrets: Mapping[str, str],
        note: Callable[[str], None],
        patient: bool = False,
    ) -> None:
        self.endpoint = endpoint
        self._url = url
        self._note = note
        self._api = api_of(endpoint)
        self._patient = patient
        self.owner = ""
        self._fewest = 1
        self.template_tokens: int | None = None
        self._credentials = Credentials(endpoint.secrets, secrets)
        self._destination = destination_of(url, endpoint, self._credentials)
        self._server = self._destination.headers.get("Host", self._destination.host)

    def _connect(self) -> http.client.HTTPConnection:
        host = self._destination.host
        port = self._destination.port
        connection = (
            http.client.HTTPSConnection(host, port, timeout=CONNECT_LIMIT_S, context=tls_context(self.endpoint))
            if self._destination.tls
            else http.client.HTTPConnection(host, port, timeout=CONNECT_LIMIT_S)
        )
        try:
            connection.connect()
        except socket.gaierror:
            raise PronyError(f"Cannot find the host {host}.", "Check its name in --url.") from None
        except ssl.SSLCertVerificationError as error:
            cause = f"The certificate of {host} is not trusted: {error.verify_message.rstrip('.')}."
            raise PronyError(
                cause, "Pass its CA with --ca-cert FILE and use the name it is for, or --insecure."
            ) from None
        except ssl.SSLError as error:
            cause = f"TLS with {host}:{port} failed: {error.reason or error}."
            raise PronyError(cause, "If the server speaks plain HTTP, write http:// in --url.") from None
        except OSError as error:
            cause = f"Cannot connect to {host} on port {port}: {error.strerror or error}."
            raise PronyError(cause, "Check that the server is running, and the scheme and port in --url.") from None
        return connection

    def _ask(self, path: str, body: bytes | None, limit_s: float, enough: Callable[[bytes], bool]) -> tuple[int, bytes]:
        with closing(self._connect()) as connection:
            if body is None and ipaddress.ip_address(connection.sock.getpeername()[0]).is_loopback:
                limit_s = LOCAL_LIST_LIMIT_S
            connection.sock.settimeout(limit_s)
            deadline = monotonic() + limit_s
            received = b""
            try:
                headers = self._destination.headers | ({} if body is not None else {"Accept": "application/json"})
                connection.request("GET" if body is None else "POST", path, body, headers)
                response = connection.getresponse()
            except TimeoutError:
                raise PronyError(
                    f"{self._server} took the connection but gave no answer in {limit_s:g} s.",
                    f"Check the port in --url. {SKIP}",
                ) from None
            except (OSError, http.client.HTTPException):
                cause = f"{self._server} closed the connection, or did not answer in HTTP."
                raise ConnectionError(cause) from None
            with suppress(OSError, http.client.HTTPException):
                while len(received) < MAX_BODY_BYTES and monotonic() < deadline and (piece := response.read1(65536)):
                    received += piece
                    if response.status < 300 and enough(piece):
                        break
            if body and response.status < 300 and _hangs_up(connection, response):
                self.endpoint = replace(self.endpoint, connection_reuse="never")
            if response.status in range(300, 400):
                received = f"it redirects to {response.getheader('Location', '').partition('?')[0]}".encode()
            return response.status, received

    def _said(self, status: int, body: bytes) -> str:
        message = " ".join(self._credentials.redact(error_in_body(body)).split())[:300].rstrip(".")
        return f"{self._url} answered {status}" + (f": {message}." if message else ".")

    def list_models(self) -> list[str]:
        """Empty where the server has no list."""
        path, mark, query = self._destination.path.partition("?")
        tail = self._api.path.removeprefix("/v1")
        path = (
            path.removesuffix(tail) + "/models"
            if self._api.path.startswith("/v1") and path.endswith(tail)
            else "/v1/models"
        )
        with suppress(ConnectionError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            status, body = self._ask(path + mark + query, None, LIST_LIMIT_S, lambda _: False)
            models = json.loads(body)["data"] if status == 200 else []
            self.owner = str(next((model.get("owned_by", "") for model in models), ""))[:40]
            return [str(model["id"]) for model in models]
        return []

    def check_models(self, required: bool) -> None:
        served = self.list_models()
        if required and not served:
            raise PronyError(f"{self._server} lists no models.", "Wait longer, or use --wait-for-model-mode inference.")
        if not self.endpoint.models and served:
            self.endpoint = replace(self.endpoint, models=served[:1])
            if len(served) > 1:
                self._note(
                    f"The server lists {len(served)} models; using the first, {served[0]}. --model picks another."
                )
        for model in self.endpoint.models:
            if served and model not in served and f"{model}:latest" not in served and f"models/{model}" not in served:
                listing = ", ".join(served[:5]) + (f" and {len(served) - 5} more" if len(served) > 5 else "")
                fix = nearest(model, served, f"Pass --model {served[0]}.")
                raise PronyError(
                    f"{self._server} does not serve the model {model!r}; it lists {listing}.", f"{fix} {SKIP}"
                )

    def check_reply(self) -> None:
        api = self._api
        endpoint = self.endpoint
        turn = Content(["hello"], query="hello", passages=["hello"])
        extra = {
            key: value for key, value in extra_inputs(endpoint, self._credentials).items() if key not in LENGTH_FIELDS
        }
        request = merged(
            api.body(endpoint, (endpoint.models or [UNNAMED])[0], [message_of(turn)], turn, self._fewest), extra
        )
        reply = api.reply()
        try:
            status, body = self._ask(
                self._destination.path, msgspec.json.encode(request), TOKEN_LIMIT_S, _reader(reply)
            )
        except ConnectionError as error:
            raise PronyError(str(error), "Check the port in --url, and whether it needs https://.") from None
        if status in (400, 422) and b"max_completion_tokens" in body and "max_completion_tokens" in request:
            self.endpoint = replace(endpoint, legacy_max_tokens=True)
            self._note("The server refuses max_completion_tokens, so max_tokens is sent.")
            self.check_reply()
        elif status in (400, 422) and b"stream_options" in body and endpoint.ask_usage and endpoint.streaming:
            self.endpoint = replace(endpoint, ask_usage=False)
            self._note("The server refuses stream_options, so usage is not asked for.")
            self.check_reply()
        elif status == 400 and b"max_output_tokens" in body and self._fewest == 1:
            self._fewest = 16  # OpenAI's Responses API takes no fewer
            self.check_reply()
        elif status in (401, 403):
            raise PronyError(self._said(status, body), "Pass the right key with --api-key, or in PRONY_API_KEY.")
        elif status < 300:
            self._judge(reply, body, "max_completion_tokens" in request)
        elif not self._patient and (status in (408, 429) or (status >= 500 and status != 501)):
            self._note(f"{self._said(status, body)} That may be temporary, so the run continues.")
        else:
            raise PronyError(self._said(status, body), self._fix(status, body))

    def _fix(self, status: int, body: bytes) -> str:
        if b"model" in body.lower() and b"<html" not in body.lower():
            return "Pass --model with a name that the server knows."
        if status in (400, 422):
            return f"Check --extra-inputs, --endpoint-type and the scheme in --url. {SKIP}"
        return "Check the path in --url, and --endpoint-type; --endpoint PATH replaces the type's path."

    def _judge(self, reply: Reply, body: bytes, modern_limit: bool) -> None:
        failure = reply.end(0)
        self.template_tokens = reply.usage[0] - 1 if reply.usage[0] > 0 else None
        if max(len(reply.stamps), reply.usage[1]) > 2:
            if modern_limit:
                self.endpoint = replace(self.endpoint, legacy_max_tokens=True)
                self._note("The server ignores max_completion_tokens, so max_tokens is sent.")
        elif (
            failure
            and failure.type in ("EmptyReply", "MalformedReply")
            and b"choices" not in body
            and b"data:" not in body
        ):
            raise PronyError(
                f"{self._said(200, body)} That is not an LLM's reply.", "Check the port and path in --url."
            )

    def post(self, path: str, limit_s: float, flag: str) -> None:
        """To a path at the server's root, or beside its /v1."""
        own, mark, query = self._destination.path.partition("?")
        prefix = own.rpartition("/v1/")[0]
        if path.startswith(f"{prefix}/"):
            prefix = ""
        path = f"{prefix}/{path.lstrip('/')}"
        try:
            status, body = self._ask(path + mark + query, b"", limit_s, lambda _: False)
        except ConnectionError as error:
            raise PronyError(f"{flag}: {error}") from None
        if status >= 300:
            fix = "vLLM needs VLLM_SERVER_DEV_MODE=1 or a profiler set up; a -path flag names another path."
            raise PronyError(f"{flag}: {self._said(status, body).replace(self._url, path)}", fix)

    def note_proxy(self) -> None:
        proxies = urllib.request.getproxies_environment()
        scheme = next((name for name in ("https" if self._destination.tls else "http", "all") if name in proxies), None)
        if scheme and not urllib.request.proxy_bypass(f"{self._destination.host}:{self._destination.port}"):
            self._note(f"{scheme.upper()}_PROXY is ignored: Prony connects directly, so that it measures the server.")


def _hangs_up(connection: http.client.HTTPConnection, response: http.client.HTTPResponse) -> bool:
    """Whether the server closes after a reply without saying that it will, as llama.cpp does after a stream."""
    with suppress(OSError, http.client.HTTPException):
        if not response.will_close:
            connection.sock.settimeout(HANG_UP_S)
            response.read(4096)
            return response.isclosed() and not connection.sock.recv(1)
    return False


def _reader(reply: Reply) -> Callable[[bytes], bool]:
    def enough(piece: bytes) -> bool:
        reply.feed(piece, 0)
        return len(reply.stamps) > 2 or reply.over

    return enough


class Probed(NamedTuple):
    endpoint: Endpoint
    """With its model, and with the request fields that the servers take."""
    owner: str
    template_tokens: int | None


def _check(server: Probe, config: EndpointConfig) -> None:
    waiting = config.wait_for_model_timeout > 0
    wanted = config.probe or waiting
    if wanted or not server.endpoint.models:
        server.check_models(required=waiting and config.wait_for_model_mode != "inference")
    models_suffice = waiting and config.wait_for_model_mode == "models"
    if wanted and server.endpoint.type != "raw" and not models_suffice:
        server.check_reply()


def probe(
    endpoint: Endpoint, config: EndpointConfig, secrets: Mapping[str, str], note: Callable[[str], None]
) -> Probed:
    deadline = monotonic() + config.wait_for_model_timeout
    for url in endpoint.urls:
        server = Probe(endpoint, url, secrets, note, patient=config.wait_for_model_timeout > 0)
        server.note_proxy()
        while True:
            try:
                _check(server, config)
                break
            except PronyError as error:
                if monotonic() >= deadline:
                    raise ProbeFailed(error.cause, error.fix) from None
                sleep(max(0, min(config.wait_for_model_interval, deadline - monotonic())))
        endpoint = server.endpoint
        if not endpoint.models:
            if api_of(endpoint).needs_model and endpoint.type != "raw":
                raise ProbeFailed(f"{url} does not list its models.", "Name one with --model.")
            endpoint = replace(endpoint, models=[UNNAMED])
    return Probed(endpoint, server.owner, server.template_tokens)
