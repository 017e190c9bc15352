"""`prony kube bundle`."""

import argparse
import re
from datetime import datetime
from pathlib import Path

from prony._arguments import moment, note, positive
from prony._commands.kube import connection
from prony._commands.kube.debug import add_scope_flags, collector_for
from prony._commands.kube.diff import pod_address
from prony_common.errors import UsageError, nearest
from prony_kube.api import Api
from prony_kube.backends import Prometheus
from prony_kube.objects import parse_selector
from prony_plan.validation import convert
from prony_plan.yaml_files import load_documents
from prony_support.bundle.archive import SUMMARY, contents, write_bundle
from prony_support.bundle.collect import PROFILES, Evidence, Gatherer, Profile, Recording
from prony_support.bundle.har import read_har
from prony_support.bundle.missing_value import Value
from prony_triage.snapshot import Gap, Snapshot

SHIPPED = sorted(path.stem for path in PROFILES.glob("*.yaml"))
ROLES = ("working", "broken")


def _profile(options: argparse.Namespace) -> Profile:
    name = re.sub(r"[:_]|^nvidia-", "", options.profile.lower()).replace("run-ai", "runai")
    path = PROFILES / f"{name}.yaml" if name in SHIPPED else Path(options.profile)
    choices = f"Choose from {', '.join(SHIPPED)}, or give a file."
    if not path.exists():
        raise UsageError(f"There is no profile {options.profile}.", nearest(name, SHIPPED, choices))
    if len(documents := load_documents(path, choices)) != 1 or not isinstance(given := documents[0], dict):
        raise UsageError(f"{path} does not hold one profile.", "See docs/support.md.")
    profile = convert(given, Profile, lambda place: f"{path}: {place}".rstrip(": "))
    more = {name: promql for name, _, promql in (each.partition("=") for each in options.query)}
    profile.queries |= convert({"queries": more}, Profile, lambda _: "--query, as NAME=PROMQL").queries
    profile.values = [*map(Value, options.value)] or profile.values
    for component in profile.components:
        parse_selector(component.selector)
        component.tail = options.tail or component.tail
    return profile


def _recordings(words: list[str], failures: list[Gap]) -> list[Recording]:
    """A recording's role is given before it, or is in its name; otherwise the first of several is the working one."""
    found = []
    for number, word in enumerate(words):
        role, _, file = word.partition("=") if word.partition("=")[0] in ROLES else ("", "", word)
        named = [each for each in ROLES if re.search(f"(?<!not.){each}", Path(file).name.lower())]
        role = role or (named[0] if len(named) == 1 else "working" if number == 0 and words[1:] else "broken")
        try:
            found.append(Recording(role, Path(file).name, read_har(Path(file))))
        except UsageError as error:
            failures.append(Gap(f"the {role} recording", str(error)))
    return found


def _options(arguments: list[str]) -> argparse.Namespace:
    purpose = "Collects what a support engineer would ask for into one archive, with secrets masked."
    parser = connection.cluster_parser("bundle", "[FLAG ...]", purpose)
    add_scope_flags(parser)
    add = parser.add_argument
    add("--profile", "-p", metavar="NAME", default="prony", help=f"{', '.join(SHIPPED)}, or a file (prony)")
    for role in ROLES:
        add(f"--{role}", metavar="POD", help="NAME or NAMESPACE/NAME")
    add(
        "--har",
        metavar="FILE",
        action="append",
        default=[],
        help="a browser's recording; also working=FILE, broken=FILE",
    )
    add("--value", metavar="WORDS", action="append", default=[], help='what a page lacks, such as "GPU memory limit"')
    add("--prometheus", "--prometheus-url", metavar="URL", help="or NAMESPACE/SERVICE:PORT; default: the cluster's own")
    add("--query", metavar="NAME=PROMQL", action="append", default=[], help="beside the profile's")
    add("--upgraded-at", metavar="TIME", type=moment, help="default: when the components' images last changed")
    add("--tail", metavar="N", type=positive, help="lines of each component's log; default: the profile's")
    add("--output", "-o", metavar="FILE", type=Path, help="default: prony-bundle-TIME.tar.gz")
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
    evidence = Evidence(_profile(options), [], options.upgraded_at)
    pods = {role: pod_address(text) for role in ROLES if (text := getattr(options, role))}
    if options.prometheus:
        Prometheus(options.prometheus)  # a mistyped address is refused before any work
    evidence.recordings = _recordings(options.har, evidence.failures)

    async def gather(api: Api) -> Snapshot:
        given = options.namespace or api.namespace
        options.namespace = options.namespace or pods.get("broken", (None,))[0]
        gatherer = Gatherer(collector := collector_for(api, options), evidence)
        for role, (namespace, name) in pods.items():
            await gatherer.twin(role, namespace or given, name)
        await gatherer.everything(options.prometheus)
        return collector.snapshot

    snapshot = connection.in_cluster(options, gather)
    files, failures = contents(evidence, snapshot)
    write_bundle(path, files, snapshot.taken_at.timestamp())
    for gap in failures:
        note(f"Not collected: {gap.what}: {gap.why}")
    closing = f"{len(failures)} collector(s) failed. Begin with {SUMMARY}."
    logs = sum(name.startswith("logs/") for name in files)
    print(f"Saved {len(files)} files, {logs} of them logs, to {path}; {closing}")
    return 0
