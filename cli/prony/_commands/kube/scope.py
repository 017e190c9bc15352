"""How `debug`, `diff` and `bundle` are told which pods to look at."""

import argparse
import os
import re

from prony._commands.kube.connection import object_name
from prony_common.errors import UsageError
from prony_kube.api import Api
from prony_triage.collect import Collector
from prony_triage.snapshot import Scope, read_thresholds


def add_scope_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all-namespaces", "-A", action="store_true", help="Look at every namespace.")
    add(
        "--selector",
        "-l",
        metavar="LABELS",
        default="",
        help="Only objects with these labels, such as app=llm,tier!=test.",
    )
    add("--job-id", "-j", metavar="NAME", type=object_name, help="Only the benchmark with this name.")


def collector_for(api: Api, options: argparse.Namespace) -> Collector:
    namespace = "" if options.all_namespaces else options.namespace or api.namespace
    return Collector(api, Scope(namespace, options.selector, options.job_id or ""), read_thresholds(os.environ))


def pod_address(text: str) -> tuple[str | None, str]:
    """The namespace and the name in NAME, NAMESPACE/NAME or pod/NAME."""
    match = re.fullmatch(r"(?:(?:pods?|po)/)?(?:([a-z0-9][a-z0-9-]{0,62})/)?([a-z0-9][a-z0-9.-]{0,252})", text)
    if not match:
        raise UsageError(f"{text} is neither a file nor a pod's name.", "Give FILE, NAME or NAMESPACE/NAME.")
    return match[1], match[2]
