"""A line of profile_export_raw.jsonl: a request and its reply as they went over the wire, with secrets masked."""

import msgspec

from prony_common.credentials import REDACTED, Credentials
from prony_common.records import Failure
from prony_worker.transport import Exchange
from prony_workload.connecting import Destination
from prony_workload.forms import as_json
from prony_workload.sse import EventParser, EventTooLarge


def _responses(exchange: Exchange, pieces: list[tuple[int, bytes]]) -> list[dict[str, object]]:
    if not exchange.reply.streamed:
        body = b"".join(data for _, data in pieces)
        return [{"perf_ns": pieces[-1][0], "text": body.decode(errors="replace")}] if pieces else []
    parser = EventParser()
    responses: list[dict[str, object]] = []
    try:
        for at, data in pieces:
            for event in parser.feed(data):
                fields = zip(("event", "data"), event, strict=True)
                packets = [{"name": name, "value": value.decode(errors="replace")} for name, value in fields if value]
                responses.append({"perf_ns": at, "packets": packets})
    except EventTooLarge:
        pass  # the request has already failed for this reason
    return responses


def public_headers(exchange: Exchange, destination: Destination, secrets: Credentials) -> dict[str, str]:
    hidden = {"authorization", "x-api-key", *(secret.name.lower() for secret in secrets.values)}
    headers = exchange.request.headers(destination)
    return {name: REDACTED if name.lower() in hidden else secrets.redact(value) for name, value in headers.items()}


def raw_line(
    exchange: Exchange,
    destination: Destination,
    pieces: list[tuple[int, bytes]],
    failure: Failure | None,
    secrets: Credentials,
) -> bytes:
    """`secrets` include those of the request's own row."""
    payload = as_json(exchange.request.body)
    headers = public_headers(exchange, destination, secrets)
    conversation = exchange.conversation
    line: dict[str, object] = {
        "metadata": {
            "session_num": conversation.index,
            "turn_index": conversation.turn,
            "phase_index": conversation.phase,
            "x_request_id": headers.get("X-Request-ID"),
        },
        "payload": msgspec.Raw(payload),
        "request_headers": headers,
        "status": exchange.status or None,
        "start_perf_ns": exchange.sent,
        "responses": _responses(exchange, pieces),
    }
    if failure:
        line["error"] = failure
    return secrets.redact_json(msgspec.json.encode(line)) + b"\n"
