"""Who may ask what. No cookie is used, so a page elsewhere has nothing to ride on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hmac import compare_digest
from typing import NamedTuple

from fastapi import HTTPException
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from prony_kube.names import TOKEN_HEADER, derived_token
from prony_results.replies import LOOPBACK, given_token, host_name, is_forwarded

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Viewer(NamedTuple):
    scope: str
    """The only namespace that may be seen, if not all."""
    has_token: bool


@dataclass
class Access:
    admin_token: str
    key: str = ""
    """The namespaces' tokens derive from it."""
    namespaces: Callable[[], Iterable[str]] = list

    def viewer(self, request: HTTPConnection, token: str = "") -> Viewer:
        if not (given := (token or given_token(request)).encode()):
            if is_forwarded(request) and request.scope.get("method", "GET") == "GET":
                return Viewer("", has_token=False)
            raise HTTPException(401, "This needs a token.")
        if compare_digest(given, self.admin_token.encode()):
            return Viewer("", has_token=True)
        for namespace in filter(None, [request.path_params.get("namespace"), *self.namespaces()] if self.key else []):
            if compare_digest(given, derived_token(self.key, "results", namespace).encode()):
                return Viewer(namespace, has_token=True)
        # Through the API server's proxy, a 401 would read as an expired login.
        raise HTTPException(403 if TOKEN_HEADER in request.headers else 401, "That token is not known here.")

    def of_namespace(self, request: HTTPConnection, namespace: str) -> Viewer:
        if (viewer := self.viewer(request)).scope not in ("", namespace):
            raise HTTPException(403, "This needs the namespace's token or an administrator's.")
        return viewer


@dataclass
class Gate:
    """Checks Host and Origin, takes off the prefix and adds the headers. With no `hosts`, any name may be used, since
    all but loopback's need a token."""

    app: ASGIApp
    hosts: tuple[str, ...] | None
    prefix: str

    def _refusal(self, request: HTTPConnection) -> str:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        if self.hosts is not None and host_name(host) not in ("localhost", *LOOPBACK, *self.hosts):
            return "This server does not go by that name. Start it with --allow-host."
        theirs = (origin or "").partition("://")[2]
        # A proxy may have changed Host, but then the browser vouches for the page.
        vouched = request.headers.get("sec-fetch-site") == "same-origin" or host_name(theirs) in (self.hosts or ())
        return "" if origin is None or theirs == host or vouched else "Another site's page may not ask here."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app = self.app
        path = scope["path"]
        if refusal := self._refusal(HTTPConnection(scope)):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})
            app = JSONResponse({"detail": refusal}, 403)
        elif self.prefix and path == self.prefix and scope["type"] == "http":
            app = RedirectResponse(f"{path.rpartition('/')[2]}/")
        elif path.startswith(f"{self.prefix}/"):
            scope = {**scope, "path": path.removeprefix(self.prefix)}
        await app(scope, receive, send_with_headers)
