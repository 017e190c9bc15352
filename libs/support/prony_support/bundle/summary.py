"""A support bundle's first page."""

from collections.abc import Iterator
from datetime import UTC, datetime

from prony_common.markdown import markdown_table, readable
from prony_kube.backends import series_in
from prony_kube.objects import created, dig, name_of
from prony_support.bundle import missing_value as tracing
from prony_support.bundle.collect import Evidence
from prony_support.bundle.har import SLOW_MS, troubled_calls
from prony_support.diff import Twin, rows_of
from prony_support.gpu_use import gpu_use, node_facts
from prony_triage.report import Report
from prony_triage.scene import Scene, listing

MAX_ROWS = 20


def _when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _table(rows: list[list[str]]) -> str:
    more = f"\n\nAnd {len(rows) - 1 - MAX_ROWS} more." * (len(rows) > MAX_ROWS + 1)
    return markdown_table([[cell[:300] for cell in row] for row in rows[: MAX_ROWS + 1]], numeric=False) + more


def _questions(evidence: Evidence, scene: Scene) -> Iterator[str]:
    last = evidence.upgrades[0] if evidence.upgrades else None
    upgraded = evidence.upgraded_at or (last and last.time)
    twins = dict(evidence.twins)
    if not twins:
        every = (Twin(pod, scene.named("Node", dig(pod, "spec.nodeName", ""))) for pod in scene.all("Pod"))
        twins = {name_of(twin.pod): twin for twin in every if gpu_use(*twin).kind != "none"}
    rows = [["Pod", "Created before or after the upgrade?", "Whole or fractional GPUs?", "MIG?", "GPU type"]]
    for role, (pod, node) in twins.items():
        workload = [pod, *evidence.owners.get(role, [])][-1]
        use = gpu_use(pod, node)
        age = f"the {workload['kind']} was created {_when(created(workload))}"
        side = "unknown" if not upgraded else "before" if created(workload) < upgraded else "after"
        if upgraded and created(workload) < upgraded <= created(pod):
            age += ", and its pod after the upgrade"
        unsure = use.kind == "whole" and not node
        product = (
            node_facts(node).get("GPU product") or f"unknown: {'no label on its node' if node else 'no node was read'}"
        )
        mig = "yes" if use.kind == "MIG" else "unknown: no node was read" if unsure else "no"
        rows.append([f"{role}: {name_of(pod)}" if evidence.twins else role, f"{side}: {age}", str(use), mig, product])
    yield (
        _table(rows) if twins else "No pod here asks for a GPU. Name the pods in question with --working and --broken."
    )
    if evidence.upgraded_at:
        yield f"The upgrade's time was given as {_when(evidence.upgraded_at)}."
    elif last:
        yield readable(f"The upgrade: {last.component} went from {last.before} to {last.after} at {_when(last.time)}.")
    else:
        yield "The components' history shows no upgrade. Give its time with --upgraded-at."


def _traces(evidence: Evidence) -> Iterator[str]:
    answers = {name: series_in(answer) for name, answer in evidence.answers.items()}
    called = {role: tracing.names_of(twin.pod, evidence.owners[role]) for role, twin in evidence.twins.items()}
    for value in evidence.profile.values:
        seen = {}
        for role, (pod, _) in evidence.twins.items():
            others = {name for other, names in called.items() if other != role for name in names}
            names = called[role] - others
            own = [each.har for each in evidence.recordings if each.role == role]
            seen[role] = [
                tracing.in_pod(value, pod),
                tracing.in_metrics(value, names, pod["metadata"]["namespace"], answers),
                tracing.in_replies(
                    value, names, others - called[role], own, [each.har for each in evidence.recordings]
                ),
            ]
        yield f"**{readable(tracing.conclusion(value, seen['broken'], seen.get('working')))}**"
        words = {True: "present", False: "MISSING", None: "not checked"}
        columns = [[f"{words[each.present]}: {each.detail}" for each in found] for found in seen.values()]
        yield _table([["Where", *map(str.capitalize, seen)], *map(list, zip(tracing.STAGES, *columns, strict=True))])


def _recordings(evidence: Evidence) -> Iterator[str]:
    for role, file, har in evidence.recordings:
        calls = troubled_calls(har)
        frames = sum(len(entry.frames) for entry in har.log.entries)
        counts = f"{len(har.log.entries)} calls and {frames} WebSocket frames"
        yield readable(f"{file}, taken as {role}: {counts}; {len(calls)} failed or took over {SLOW_MS} ms.")
        if calls:
            rows = [[call.outcome, f"{call.milliseconds:,.0f}", f"{call.method} {call.url}"] for call in calls]
            yield _table([["Status", "ms", "Call"], *rows])


def _sections(evidence: Evidence, scene: Scene, report: Report) -> Iterator[tuple[str, list[str]]]:
    if "broken" in evidence.twins:
        yield "Where the value disappears", [*_traces(evidence)]
    yield "The four questions", [*_questions(evidence, scene)]
    findings = [[each.id, listing(each.objects, 1), each.evidence, each.fix] for each in report.findings]
    nothing = "None in what could be checked." if report.not_checked else "None."
    yield "Findings", [_table([["Id", "Object", "Evidence", "Fix"], *findings]) if findings else nothing]
    if diff := evidence.diff:
        yield "The working and the broken pod", [_table(rows_of(diff)) if diff.differences else "They do not differ."]
    if evidence.answers:
        rows = [[name, str(len(series_in(answer))), answer["query"]] for name, answer in evidence.answers.items()]
        yield "Queries", [_table([["Name", "Series", "PromQL"], *rows])]
    yield "Browser recordings", [*_recordings(evidence)]
    versions = {"Kubernetes": [evidence.versions.get("kubernetes") or "unknown"], **evidence.versions["components"]}
    yield "Versions", [_table([["Of", "Version"], *([name, "; ".join(each)] for name, each in versions.items())])]
    failed = [f"- {readable(f'{gap.what}: {gap.why}')}" for gap in (*evidence.failures, *report.not_checked)]
    yield "Not collected", ["\n".join(failed) or "Every collector succeeded."]


def summary_of(evidence: Evidence, scene: Scene, report: Report, files: list[str]) -> str:
    """Of evidence that is already masked."""
    place = f"the namespace {report.scope.namespace}" if report.scope.namespace else "all namespaces"
    parts = [
        "# Support bundle",
        readable(f"{evidence.profile.description or 'A profile of your own'}: {place}, at {_when(report.taken_at)}."),
        "No Secret was read, and tokens, keys and passwords are masked. `prony kube debug --bundle FILE` analyses it.",
    ]
    for title, blocks in _sections(evidence, scene, report):
        parts += [f"## {title}", *blocks] if blocks else []
    return "\n\n".join([*parts, "## Files", "\n".join(f"- `{name}`" for name in files)]) + "\n"
