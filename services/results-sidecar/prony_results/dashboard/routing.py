"""Routes that return msgspec's types, and the OpenAPI document that describes them."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from importlib.metadata import version
from typing import Any, TypeVar, get_type_hints

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi

from prony_common.errors import printable
from prony_kube.names import TOKEN_HEADER
from prony_results.replies import json_reply

API = "/api/v1"
Handler = TypeVar("Handler", bound=Callable[..., Any])
JSON = "application/json"
BYTES = "application/octet-stream"
MOST_QUOTED = 60
MOST_FAULTS = 5
# By the type of pydantic's error, whose context fills in the rest.
INVALID_WORDS = {
    "missing": "The value of {name} is missing.",
    "too_short": "Give at least {min_length} values of {name}, not {actual_length}.",
    "too_long": "Give at most {max_length} values of {name}, not {actual_length}.",
    "string_too_long": "The value of {name} is too long. It may have {max_length} characters.",
    "string_pattern_mismatch": 'No {name} can be named "{given}". Check it for spaces, capitals and punctuation.',
    "greater_than": "The value of {name} must be over {gt}, not {given}.",
    "greater_than_equal": "The value of {name} must be {ge} or more, not {given}.",
    "less_than": "The value of {name} must be under {lt}, not {given}.",
    "less_than_equal": "The value of {name} must be {le} or less, not {given}.",
    "int_parsing": 'The value of {name} must be a whole number, not "{given}".',
    "float_parsing": 'The value of {name} must be a number, not "{given}".',
    "bool_parsing": 'The value of {name} must be true or false, not "{given}".',
    "literal_error": 'The value of {name} must be {expected}, not "{given}".',
}


class Refusal(msgspec.Struct):
    """The cause, and the fix."""

    detail: str


def refuse(status: int, detail: str) -> Response:
    return Response(msgspec.json.encode(Refusal(detail)), status, media_type=JSON)


def _invalid_words(error: Mapping[str, Any]) -> str:
    name = next((part for part in reversed(error["loc"]) if isinstance(part, str)), "request")
    given = printable(str(error.get("input"))[:MOST_QUOTED])
    sentence = INVALID_WORDS.get(error["type"], 'The value of {name} cannot be "{given}".')
    return sentence.format_map({**error.get("ctx", {}), "name": name, "given": given})


async def _explain_invalid(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    return refuse(422, " ".join(dict.fromkeys(map(_invalid_words, error.errors()[:MOST_FAULTS]))))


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
