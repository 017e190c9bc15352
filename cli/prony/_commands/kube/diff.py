"""`prony kube diff`."""

import argparse
import re
from pathlib import Path

from prony._commands.kube import connection
from prony._output import terminal
from prony_common.errors import PronyError, UsageError, printable
from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.names import Json
from prony_kube.objects import dig
from prony_plan.yaml_files import load_documents
from prony_support.diff import Twin, compare, rows_of

SAVE_IT = "Save one with: kubectl get pod NAME -o yaml"
MAX_BYTES = 8 << 20


def pod_address(text: str) -> tuple[str | None, str]:
    """NAME, NAMESPACE/NAME or pod/NAME."""
    found = re.fullmatch(r"(?:(?:pods?|po)/)?(?:([a-z0-9][a-z0-9-]{0,62})/)?([a-z0-9][a-z0-9.-]{0,252})", text)
    if not found:
        raise UsageError(f"{text} is neither a file nor a pod's name.", "Give FILE, NAME or NAMESPACE/NAME.")
    return found[1], found[2]


def _is_file(text: str) -> bool:
    return text.lower().endswith((".yaml", ".yml", ".json")) or text.startswith(("/", ".")) or Path(text).is_file()


def _objects_in(file: str, kind: str) -> list[Json]:
    documents = load_documents(Path(file), SAVE_IT, MAX_BYTES)
    lists = (each if isinstance(each, list) else dig(each, "items", [each]) for each in documents)
    return [item for each in lists if isinstance(each, list) for item in each if dig(item, "kind") == kind]


def _saved(file: str, more_nodes: list[Json]) -> Twin:
    if len(pods := _objects_in(file, "Pod")) != 1:
        raise UsageError(f"{file} holds {len(pods) or 'no'} pods, where one is needed.", SAVE_IT)
    nodes = (
        each
        for each in _objects_in(file, "Node") + more_nodes
        if dig(each, "metadata.name") == dig(pods[0], "spec.nodeName")
    )
    return Twin(pods[0], next(nodes, {}))


async def _live(api: Api, text: str, options: argparse.Namespace) -> Twin:
    namespace, name = pod_address(text)
    if not (pod := await api.get(names.POD.path(namespace := namespace or options.namespace or api.namespace, name))):
        raise PronyError(
            f"There is no pod {name} in {namespace}, and no such file.", f"See kubectl get pods -n {namespace}."
        )
    node = (node_name := dig(pod, "spec.nodeName")) and await unless(403, api.get(names.NODE.path(None, node_name)))
    return Twin(pod, node or {})


def diff_command(arguments: list[str]) -> int:
    purpose = (
        "Ranks what differs between a pod that works and one that does not. Each is a file, NAME or NAMESPACE/NAME."
    )
    parser = connection.cluster_parser("diff", "WORKING BROKEN [FLAG ...]", purpose)
    add = parser.add_argument
    add("working", metavar="WORKING")
    add("broken", metavar="BROKEN")
    add("--nodes", metavar="FILE", help="for saved pods: what kubectl get nodes -o yaml prints")
    add("--output", "-o", choices=("text", "json"), default="text", help="text or json")
    options = parser.read(arguments)
    given = (options.working, options.broken)
    nodes = _objects_in(options.nodes, "Node") if options.nodes else []
    twins = {text: _saved(text, nodes) for text in given if _is_file(text)}

    async def fetch(api: Api) -> None:
        twins.update({text: await _live(api, text, options) for text in given if text not in twins})

    if twins.keys() != {*given}:
        connection.in_cluster(options, fetch)
    try:
        comparison = compare(twins[options.working], twins[options.broken])
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise UsageError(f"{' or '.join(given)} is not shaped as a pod is.", SAVE_IT) from None
    if options.output == "json":
        terminal.print_json(comparison)
        return 0
    terminal.print_heading(f"Working: {comparison.working}    Broken: {comparison.broken}")
    for number, (area, field, working, broken) in enumerate(rows_of(comparison)[1:], 1):
        print(
            *map(
                printable,
                [f"{number:>2}. {area}: {field}", f"      working  {working[:500]}", f"      broken   {broken[:500]}"],
            ),
            sep="\n",
        )
    if not comparison.differences:
        print("No differences, but for names, ids and times.")
    for gap in comparison.not_checked:
        print(f"\nNot checked: {gap}.")
    return 0
