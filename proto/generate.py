"""Writes the AsyncAPI document and the JSON Schemas in this folder from the msgspec types: make proto."""

import json
from pathlib import Path
from typing import get_args

import msgspec

from prony_common import events, messages, subjects, submitting
from prony_common.bus import chunked_rpc
from prony_common.refusals import Refusal
from prony_plan.schema import Config
from prony_records.live import LiveTotals
from prony_triage.report import Report
from prony_triage.snapshot import Scope

RUN = subjects.Subjects("{namespace}", "{run}")
CLOUD_EVENT = "application/cloudevents+json"
JSON = "application/json"
MSGPACK = "application/msgpack"
PARAMETERS = {
    "namespace": "`local` for a command's own services, `default` for long-lived ones.",
    "run": "The run's id: 12 hexadecimal digits.",
    "share": "The number of a records-manager other than the first.",
    "worker": "A worker's name.",
    "service": "A service's name, such as timing-manager.",
}
EVENTS = {name: events.CloudEvent[kind] for kind, name in events.EVENT_NAMES.items()}
RESULTS = [messages.Written, messages.Abandoned, messages.Finished]
# name: subject, content type, what is sent, and what a request is answered with
INTERNAL = {
    "submit": (RUN.submit, JSON, [messages.Submit], messages.Finished),
    "outcome": (RUN.outcome, JSON, [], None),
    "heartbeat": (RUN.heartbeat, JSON, [messages.Heartbeat], messages.HeartbeatReply),
    "progress": (RUN.progress, JSON, [events.RunProgress], None),
    "facts": (RUN.facts, MSGPACK, get_args(messages.Fact), None),
    "orders": (RUN.orders("{worker}"), MSGPACK, get_args(messages.AnyOrder), None),
    "records": (RUN.records(0), MSGPACK, [messages.BatchPart], None),
    "share": (RUN.records(0) + ".{share}", MSGPACK, [messages.BatchPart], None),
    "totals": (RUN.live_totals, MSGPACK, [LiveTotals], None),
    "samples": (RUN.samples, MSGPACK, [messages.Scrape], None),
    "explain": (RUN.explain, JSON, [], events.Finding),
    "results": (RUN.results, MSGPACK, RESULTS, None),
    "dashboard": (subjects.DASHBOARD, MSGPACK, [chunked_rpc.Ticket], chunked_rpc.Part),
    "health": (subjects.service("{service}", "health"), JSON, [], messages.Health),
}
SUBMIT = (
    "Runs a benchmark on the long-lived services. The request is a config file as JSON: Config gives its main "
    "spelling, and the load is in `profiling`, `warmup` or `phases`, as docs/config.md describes."
)
QUESTIONS = {
    "debug": (subjects.DEBUG, "What prony kube debug -o json prints.", Scope, [Report, Refusal]),
    "benchmarks.submit": (subjects.SUBMIT, SUBMIT, Config, [submitting.Accepted, Refusal]),
    "benchmarks.cancel": (
        subjects.CANCEL,
        "Stops a submitted benchmark.",
        submitting.Cancel,
        [submitting.Cancelling, Refusal],
    ),
}


def channel(subject, description, names):
    parameters = {name: {"description": text} for name, text in PARAMETERS.items() if f"{{{name}}}" in subject}
    listed = {name: {"$ref": f"#/components/messages/{name}"} for name in names}
    return {"address": subject, "description": description, "parameters": parameters, "messages": listed}


def asyncapi():
    kinds = {}
    channels = {}
    for name, kind in EVENTS.items():
        kinds[name] = kind, CLOUD_EVENT
        channels[name] = channel(
            RUN.event(name), f"Public. The event's type is {events.EVENT_TYPE_PREFIX}{name}.", [name]
        )
    for name, (subject, content_type, sent, answer) in INTERNAL.items():
        own = {f"{name}.{kind.__name__}": (kind, content_type) for kind in filter(None, [*sent, answer])}
        kinds |= own
        reply = f" A request, answered with {answer.__name__}." if answer else ""
        channels[name] = channel(subject, f"Internal: it may change in any release.{reply}", own)
    for name, (subject, purpose, asked, answers) in QUESTIONS.items():
        question = f"{name}.{asked.__name__}"
        replies = {f"{name}.{kind.__name__}": (kind, JSON) for kind in answers}
        kinds |= {question: (asked, JSON), **replies}
        words = " or ".join(kind.__name__ for kind in answers)
        description = f"Public. {purpose} A request with {asked.__name__}, answered with {words}."
        channels[name] = channel(subject, description, [question, *replies])
    payloads, schemas = msgspec.json.schema_components(
        [kind for kind, _ in kinds.values()], ref_template="#/components/schemas/{name}"
    )
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Prony", "version": "1", "description": "Prony's subjects on NATS."},
        "servers": {"bus": {"host": "localhost:4222", "protocol": "nats"}},
        "channels": channels,
        "operations": {name: {"action": "send", "channel": {"$ref": f"#/channels/{name}"}} for name in channels},
        "components": {
            "messages": {
                name: {"contentType": content_type, "payload": payload}
                for (name, (_, content_type)), payload in zip(kinds.items(), payloads, strict=True)
            },
            "schemas": schemas,
        },
    }


def documents():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    found = {f"{name}.schema.json": dialect | msgspec.json.schema(kind) for name, kind in EVENTS.items()}
    return {name: json.dumps(value, indent=2) + "\n" for name, value in (found | {"asyncapi.json": asyncapi()}).items()}


if __name__ == "__main__":
    for name, text in documents().items():
        Path(__file__).with_name(name).write_text(text)
