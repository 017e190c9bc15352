"""Reads schedules and their benchmarks for the dashboard."""

from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.objects import dig
from prony_kube.schedule_overview import ScheduleReading, readings_of
from prony_monitoring.questions import Question


async def read_schedules(api: Api, question: Question) -> list[ScheduleReading]:
    namespace = question.namespace or None
    schedules = await unless(404, api.list(names.BENCHMARK_SCHEDULE, namespace)) or []
    benchmarks = []
    for kind in {dig(each, "spec.template.kind", names.BENCHMARK_JOB.name) for each in schedules}:
        benchmarks += await api.list(names.BENCHMARKS[kind], namespace, labelSelector=names.SCHEDULE_LABEL)
    return readings_of(schedules, benchmarks)
