"""The diagnosis service in a cluster: over NATS, it answers for `prony kube debug` and for the dashboard."""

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


def _within_a_message(report: Report) -> bytes:
    """The lists are cut from their ends, where the least grave are. The summary still counts all."""
    most = 4096
    while len(data := msgspec.json.encode(report)) > MAX_MESSAGE_BYTES:
        most //= 2
        del report.pods[most:], report.nodes[most:], report.findings[most:]
        report.findings = [msgspec.structs.replace(each, objects=each.objects[:most]) for each in report.findings]
    return data


async def serve(service: Service, api: Api, thresholds: Thresholds) -> None:
    found = service.counter("cluster_findings", "Findings in the answers given", "id")

    async def answer(message: Message) -> bytes:
        try:
            scope = decode_request(message.data or b"{}", Scope)
            with span(service.name, "debug", message.headers, namespace=scope.namespace):
                report = await examine(Collector(api, scope, thresholds))
        except PronyError as error:
            return msgspec.json.encode(refusal_for(error))
        for finding in report.findings:
            found.labels(finding.id).inc()
        return _within_a_message(report)

    rpc = ChunkedRpc(lambda question: dashboard.answer(api, msgspec.json.decode(question, type=Question)))
    async with AsyncExitStack() as exits:
        for subject, handler in ((subjects.DEBUG, answer), (subjects.DASHBOARD, rpc.handle)):
            exits.push_async_callback(await service.bus.subscribe(subject, handler))
        await asyncio.Future()
