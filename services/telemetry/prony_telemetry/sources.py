"""Reads one source. These calls block, so they run in a thread."""

import http.client
import ssl
from functools import cached_property
from time import monotonic
from urllib.parse import urlsplit

from msgspec.structs import replace

from prony_common.credentials import Credentials
from prony_common.errors import PronyError
from prony_common.plan import Endpoint, Source
from prony_telemetry.exposition import Changes, Differ, Unreadable
from prony_telemetry.local_gpus import LIBRARIES, read_local_gpus
from prony_workload import single_request
from prony_workload.connecting import Destination, proxy_of, tls_context

REPLY_LIMIT_S = 5
MAX_BODY_BYTES = 16 << 20


class Reader:
    def __init__(self, source: Source, endpoint: Endpoint) -> None:
        self._source = source
        # The load's proxy, protocol and certificate are for the load's own servers.
        is_own = urlsplit(source.urls[0])[:2] in (urlsplit(url)[:2] for url in endpoint.urls)
        self._endpoint = endpoint if is_own else replace(endpoint, http2=False, proxy=None, client_certificate=None)
        self.urls = list(source.urls)
        self._differ = Differ()
        self._answered = False

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls_context(self._endpoint)

    @property
    def metric_names(self) -> set[str]:
        return self._differ.names

    def _get(self, url: str, accept: str) -> str:
        parts = urlsplit(url)
        credentials = Credentials(self._source.secrets)
        headers = {"Accept": accept, "User-Agent": "prony", "Host": parts.netloc}
        query = parts.query
        for secret, value in credentials.values.items():
            if secret.place == "query":
                query = f"{query}&{value}".lstrip("&")
            elif secret.name:
                headers = {name: old for name, old in headers.items() if name.lower() != secret.name.lower()}
                headers[secret.name] = value
            elif secret.place == "api-key":
                headers["Authorization"] = f"Bearer {value}"
        is_tls = parts.scheme == "https"
        path = f"{parts.path or '/'}?{query}".removesuffix("?")
        port = parts.port or (443 if is_tls else 80)
        proxy = proxy_of(self._endpoint, credentials)
        destination = Destination(parts.hostname or "", port, is_tls, path, headers, proxy=proxy)
        http2 = self._endpoint.http2
        with single_request.connect(destination, self._tls if is_tls else None, http2, REPLY_LIMIT_S) as connection:
            response = single_request.request(connection, path, headers, None, http2)
            body = bytearray()
            deadline = monotonic() + REPLY_LIMIT_S
            if response.status != 200:
                transient = response.status in (408, 429) or (response.status >= 500 and response.status != 501)
                raise Unreadable(f"it answered {response.status}", permanent=not transient)
            while piece := response.read1(1 << 16):
                body += piece
                if len(body) > MAX_BODY_BYTES or monotonic() > deadline:
                    reason = f"its answer is over {MAX_BODY_BYTES >> 20} MiB or {REPLY_LIMIT_S} s"
                    raise Unreadable(reason, permanent=True)
            if response.length:  # a number that was cut short would look like a counter's reset
                raise Unreadable("its answer was cut short")
        return credentials.redact(body.decode(errors="replace"))

    def text_at(self, url: str, accept: str = "text/plain") -> str:
        scheme = url.partition(":")[0]
        try:
            return read_local_gpus(scheme) if scheme in LIBRARIES else self._get(url, accept)
        except PronyError as error:
            raise Unreadable(error.cause, permanent=True) from None
        except OSError as error:
            raise Unreadable(error.strerror or "it did not answer in time") from None
        except (http.client.HTTPException, ValueError):
            raise Unreadable("it did not answer in HTTP") from None

    def read(self) -> Changes:
        """Tries the source's URLs in turn until one answers, and then keeps to that one."""
        while True:
            try:
                changes = self._differ.read(self.text_at(self.urls[0]))
            except Unreadable as error:
                if self._answered:
                    raise Unreadable(str(error)) from None  # a server that restarts may answer anything for a while
                if not error.permanent or len(self.urls) == 1:
                    raise
                self.urls = self.urls[1:]
                self._differ = Differ()
            else:
                self._answered = True
                return changes
