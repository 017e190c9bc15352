"""Routes that return msgspec's types, and the OpenAPI document that describes them."""

import inspect
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any, TypeVar, get_type_hints

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi

from prony_kube.names import TOKEN_HEADER
from prony_results.replies import json_reply

API = "/api/v1"
Handler = TypeVar("Handler", bound=Callable[..., Any])
JSON = "application/json"
BYTES = "application/octet-stream"


class Refusal(msgspec.Struct):
    """The cause, and the fix."""

    detail: str


def refuse(status: int, detail: str) -> Response:
    return Response(msgspec.json.encode(Refusal(detail)), status, media_type=JSON)


async def _explain_invalid(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    return refuse(422, " ".join(f"{each['loc'][1]}: {each['msg']}." for each in error.errors()))


class Routes:
    def __init__(self, app: FastAPI) -> None:
        self.app = app
        self._replies = dict[tuple[str, str], Any]()
        app.add_exception_handler(RequestValidationError, _explain_invalid)
        app.add_api_route(f"{API}/openapi.json", self.document, include_in_schema=False)
        app.add_api_route("/openapi.json", self.document, include_in_schema=False)

    def __call__(self, method: str, path: str) -> Callable[[Handler], Handler]:
        """A handler returns what its annotation says, or else a Response, which is a file."""

        def encoded(value: object) -> Response:
            return value if isinstance(value, Response) else json_reply(value)

        def register(handler: Handler) -> Handler:
            async def awaited(**given: Any) -> Response:
                return encoded(await handler(**given))

            def in_a_thread(**given: Any) -> Response:
                return encoded(handler(**given))

            endpoint = wraps(handler)(awaited if inspect.iscoroutinefunction(handler) else in_a_thread)
            self.app.add_api_route(
                API + path, endpoint, methods=[method], response_model=None, operation_id=handler.__name__
            )
            self._replies[API + path.replace(":path", ""), method.lower()] = get_type_hints(handler)["return"]
            return handler

        return register

    def document(self) -> Any:
        described = {key: kind for key, kind in self._replies.items() if kind is not Response}
        (refusal, *schemas), components = msgspec.json.schema_components(
            [Refusal, *described.values()], ref_template="#/components/schemas/{name}"
        )
        document = get_openapi(title="Prony's results", version=version("prony"), routes=self.app.routes)
        contents = {key: {JSON: {"schema": schema}} for key, schema in zip(described, schemas, strict=True)}
        for path, method in self._replies:
            document["paths"][path][method]["responses"] = {
                "200": {"description": "The answer.", "content": contents.get((path, method), {BYTES: {}})},
                "default": {"description": "A refusal.", "content": {JSON: {"schema": refusal}}},
            }
        tokens = {
            "bearer": {"type": "http", "scheme": "bearer"},
            "header": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER},
        }
        return document | {
            "servers": [{"url": "../.."}],
            "paths": {path: each for path, each in document["paths"].items() if path.startswith(API)},
            "components": {"schemas": components, "securitySchemes": tokens},
            "security": [{}, *({name: []} for name in tokens)],
        }
