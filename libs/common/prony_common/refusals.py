"""The answer to a request on the bus that a service will not carry out. Public: fields and codes are only added."""

from contextlib import suppress
from typing import Literal, TypeVar

import msgspec

from prony_common.errors import NotOffered, PronyError, UsageError

T = TypeVar("T")
Code = Literal["unreadable", "invalid", "not-offered", "busy", "unavailable", "not-found", "failed"]


class Refusal(msgspec.Struct):
    """`code` is for programs. `error` and `fix` are for people."""

    code: Code
    error: str
    fix: str = ""


class Refused(PronyError):
    def __init__(self, code: Code, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.code = code


def refusal_for(error: PronyError) -> Refusal:
    code: Code = "failed"
    if isinstance(error, Refused):
        code = error.code
    elif isinstance(error, NotOffered):
        code = "not-offered"
    elif isinstance(error, UsageError):
        code = "invalid"
    return Refusal(code, error.cause[:2000], error.fix[:2000])


def decode_request(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        fix = "Send JSON as proto/asyncapi.json describes it, and use one version of Prony for all services."
        raise Refused("unreadable", f"The request cannot be read: {error}.", fix) from None


def decode_answer(data: bytes, kind: type[T]) -> T:
    """Raises `Refused` if the answer is a refusal."""
    with suppress(msgspec.DecodeError):
        refusal = msgspec.json.decode(data, type=Refusal)
        raise Refused(refusal.code, refusal.error, refusal.fix)
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        fix = "Use one version of Prony for all services."
        raise PronyError(f"A service's answer cannot be read: {error}.", fix) from None
