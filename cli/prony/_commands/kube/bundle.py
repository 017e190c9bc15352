"""`prony kube bundle`."""

import argparse
import re
from datetime import datetime
from pathlib import Path

from prony._arguments import moment, positive
from prony._commands.kube import connection
from prony._commands.kube.scope import add_scope_flags, collector_for, pod_address
from prony._output.notes import note
from prony_common.errors import UsageError, nearest
from prony_kube.api import Api
from prony_kube.backends import Prometheus
from prony_kube.objects import parse_selector
from prony_plan.validation import convert
from prony_plan.yaml_files import load_documents
from prony_support.bundle.archive import write_bundle
from prony_support.bundle.collect import BundleCollector, BundleData, Recording
from prony_support.bundle.contents import SUMMARY, bundle_files
from prony_support.bundle.har import read_har
from prony_support.bundle.profile import PROFILES_FOLDER, SupportProfile, TracedValue
from prony_triage.snapshot import Gap, Snapshot

BUILT_IN = sorted(path.stem for path in PROFILES_FOLDER.glob("*.yaml"))
ROLES = ("working", "broken")


def _profile(options: argparse.Namespace) -> SupportProfile:
    name = re.sub(r"[:_]|^nvidia-", "", options.profile.lower()).replace("run-ai", "runai")
    path = PROFILES_FOLDER / f"{name}.yaml" if name in BUILT_IN else Path(options.profile)
    choices = f"Choose from {', '.join(BUILT_IN)}, or give a file."
    if not path.exists():
        raise UsageError(f"There is no profile {options.profile}.", nearest(name, BUILT_IN, choices))
    documents = load_documents(path, choices)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise UsageError(f"{path} does not hold one profile.", "See docs/support.md.")
    profile = convert(documents[0], SupportProfile, lambda field: f"{path}: {field}".rstrip(": "))
    more = {name: promql for name, _, promql in (each.partition("=") for each in options.query)}
    profile.queries |= convert({"queries": more}, SupportProfile, lambda _: "--query, as NAME=PROMQL").queries
    profile.values = [*map(TracedValue, options.value)] or profile.values
    for component in profile.components:
        parse_selector(component.selector)
        component.tail = options.tail or component.tail
    return profile


def _role_and_file(argument: str, default_role: str) -> tuple[str, str]:
    """The role is given as ROLE=FILE, or is a word in the file's name."""
    prefix, _, rest = argument.partition("=")
    if prefix in ROLES:
        return prefix, rest
    named = [role for role in ROLES if re.search(f"(?<!not.){role}", Path(argument).name.lower())]
    return named[0] if len(named) == 1 else default_role, argument


def _recordings(arguments: list[str], failures: list[Gap]) -> list[Recording]:
    recordings = []
    for position, argument in enumerate(arguments):
        is_first_of_several = position == 0 and len(arguments) > 1
        role, file = _role_and_file(argument, "working" if is_first_of_several else "broken")
        try:
            recordings.append(Recording(role, Path(file).name, read_har(Path(file))))
        except UsageError as error:
            failures.append(Gap(f"the {role} recording", str(error)))
    return recordings


def _options(arguments: list[str]) -> argparse.Namespace:
    purpose = "Collects what a support engineer would ask for into one archive, with secrets masked."
    parser = connection.cluster_parser("bundle", "[FLAG ...]", purpose)
    add_scope_flags(parser)
    add = parser.add_argument
    add(
        "--profile",
        "-p",
        metavar="NAME",
        default="prony",
        help=f"What to collect: {', '.join(BUILT_IN)}, or a profile file. Default: prony.",
    )
    for role in ROLES:
        add(f"--{role}", metavar="POD", help=f"The {role} pod to compare, as NAME or NAMESPACE/NAME.")
    add(
        "--har",
        metavar="FILE",
        action="append",
        default=[],
        help="A browser's HAR recording: FILE, working=FILE or broken=FILE; repeatable.",
    )
    add(
        "--value",
        metavar="WORDS",
        action="append",
        default=[],
        help='A value that a page fails to show, such as "GPU memory limit". Default: the profile\'s.',
    )
    add(
        "--prometheus",
        "--prometheus-url",
        metavar="URL",
        help="Prometheus, as a URL or NAMESPACE/SERVICE:PORT. Default: PRONY_PROMETHEUS_URL, or the cluster's own.",
    )
    add("--query", metavar="NAME=PROMQL", action="append", default=[], help="Another query to run; repeatable.")
    add(
        "--upgraded-at",
        metavar="TIME",
        type=moment,
        help="Time of the upgrade. Default: when the components' images last changed.",
    )
    add("--tail", metavar="N", type=positive, help="Lines to keep of each component's log. Default: the profile's.")
    add("--output", "-o", metavar="FILE", type=Path, help="Archive to write. Default: prony-bundle-TIME.tar.gz.")
    return parser.read(arguments)


def _destination(given: Path | None) -> Path:
    path = given or Path()
    name = f"prony-bundle-{datetime.now():%Y%m%d-%H%M%S}.tar.gz"
    if path.suffix == ".zip":
        raise UsageError("A bundle is a .tar.gz file.", f"Use --output {path.with_suffix('.tar.gz')}.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.", "Create it, or choose another --output.")
    return path / name if path.is_dir() else path


def bundle_command(arguments: list[str]) -> int:
    options = _options(arguments)
    path = _destination(options.output)
    data = BundleData(_profile(options), [], options.upgraded_at)
    pods = {role: pod_address(getattr(options, role)) for role in ROLES if getattr(options, role)}
    if options.prometheus:
        Prometheus(options.prometheus)  # refuses a mistyped address before any work
    data.recordings = _recordings(options.har, data.failures)

    async def collect(api: Api) -> Snapshot:
        default_namespace = options.namespace or api.namespace
        if not options.namespace and "broken" in pods:
            options.namespace = pods["broken"][0]
        snapshot_collector = collector_for(api, options)
        collector = BundleCollector(snapshot_collector, data)
        for role, (namespace, name) in pods.items():
            await collector.add_compared_pod(role, namespace or default_namespace, name)
        await collector.read_all(options.prometheus)
        return snapshot_collector.snapshot

    snapshot = connection.in_cluster(options, collect)
    files, failures = bundle_files(data, snapshot)
    write_bundle(path, files, snapshot.taken_at.timestamp())
    for gap in failures:
        note(f"Not collected: {gap.what}: {gap.why}")
    closing = f"{len(failures)} collector(s) failed. Begin with {SUMMARY}."
    logs = sum(name.startswith("logs/") for name in files)
    print(f"Saved {len(files)} files, {logs} of them logs, to {path}; {closing}")
    return 0
