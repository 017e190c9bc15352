"""Answers `diagnosis.debug` and the dashboard's questions over NATS. The chart runs it as `prony pod diagnosis`."""

import asyncio
from contextlib import AsyncExitStack

import msgspec

from prony_cluster import dashboard
from prony_common import subjects
from prony_common.bus import MAX_MESSAGE_BYTES, Message
from prony_common.bus.chunked_rpc import ChunkedRpc
from prony_common.errors import PronyError
from prony_common.observe import span
from prony_common.refusals import decode_request, refusal_for
from prony_common.service import Service
from prony_kube.api import Api
from prony_monitoring.questions import Question
from prony_triage.collect import Collector
from prony_triage.report import Report, examine
from prony_triage.snapshot import Scope, Thresholds


def _encode_to_fit(report: Report) -> bytes:
    """Shortens the lists, dropping the least severe entries, until it fits a message. The summary still counts all."""
    limit = 4096
    data = msgspec.json.encode(report)
    while len(data) > MAX_MESSAGE_BYTES:
        limit //= 2
        del report.pods[limit:], report.nodes[limit:], report.findings[limit:]
        report.findings = [
            msgspec.structs.replace(each, objects=each.objects[:limit], unabridged="") for each in report.findings
        ]
        data = msgspec.json.encode(report)
    return data


async def serve(service: Service, api: Api, thresholds: Thresholds) -> None:
    findings_counter = service.counter("cluster_findings", "Findings in the answers given", "id")

    async def answer(message: Message) -> bytes:
        try:
            scope = decode_request(message.data or b"{}", Scope)
            with span(service.name, "debug", message.headers, namespace=scope.namespace):
                report = await examine(Collector(api, scope, thresholds))
        except PronyError as error:
            return msgspec.json.encode(refusal_for(error))
        for finding in report.findings:
            findings_counter.labels(finding.id).inc()
        return _encode_to_fit(report)

    rpc = ChunkedRpc(lambda question: dashboard.answer(api, msgspec.json.decode(question, type=Question)))
    async with AsyncExitStack() as exits:
        for subject, handler in ((subjects.DEBUG, answer), (subjects.DASHBOARD, rpc.handle)):
            exits.push_async_callback(await service.bus.subscribe(subject, handler))
        await asyncio.Future()
