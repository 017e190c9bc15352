"""`prony kube init`."""

from pathlib import Path
from typing import NamedTuple

from prony._arguments import Parser
from prony._commands.kube.connection import object_name
from prony._output.kubectl import print_columns
from prony._output.notes import note
from prony_common.errors import PronyError, nearest
from prony_kube.names import API_VERSION, BENCHMARK_JOB, BENCHMARK_SWEEP, Json


class Template(NamedTuple):
    category: str
    purpose: str
    benchmark: Json = {}
    spec: Json = {}


LENGTHS = {"dataset": {"isl": 512, "osl": 128}}
TIMED = LENGTHS | {"warmup": {"duration": 10}, "profiling": {"concurrency": 64, "duration": 60}}
KEY = {"name": "PRONY_API_KEY", "valueFrom": {"secretKeyRef": {"name": "llm", "key": "api-key"}}}
TRACES = {
    "volumes": [{"name": "traces", "persistentVolumeClaim": {"claimName": "traces"}}],
    "volumeMounts": [{"name": "traces", "mountPath": "/traces", "readOnly": True}],
}
TARGETS = ["ttft.p99<500ms", "itl.p95<40ms"]
TEMPLATES = {
    "minimal": Template(
        "load", "a short run at a fixed concurrency", LENGTHS | {"profiling": {"concurrency": 8, "requests": 100}}
    ),
    "rate": Template(
        "load",
        "Poisson arrivals, gated by targets",
        TIMED | {"profiling": {"rate": 20, "duration": 60}},
        {"slo": TARGETS},
    ),
    "trace": Template(
        "load", "a trace replayed from a volume", {"dataset": {"path": "/traces/trace.jsonl"}}, {"podTemplate": TRACES}
    ),
    "api-key": Template("deployment", "an API key from a Secret", TIMED, {"podTemplate": {"env": [KEY]}}),
    "kueue": Template(
        "deployment",
        "admitted by a Kueue queue",
        TIMED,
        {"scheduling": {"queueName": "benchmarks"}, "timeoutSeconds": 900},
    ),
    "sweep": Template(
        "sweep",
        "a run at each concurrency",
        LENGTHS | {"profiling": {"duration": 60}},
        {"sweep": {"parameters": {"concurrency": [1, 8, 64, 256]}}},
    ),
    "search": Template(
        "sweep",
        "the highest rate that meets the targets",
        LENGTHS,
        {"search": {"over": "rate", "max": 200}, "slo": TARGETS},
    ),
}


def init_command(arguments: list[str]) -> int:
    import yaml

    parser = Parser("kube init", "[FLAG ...]", "Writes a resource to begin from.")
    add = parser.add_argument
    add("--template", "-t", metavar="NAME", default="minimal", help="Default: minimal.")
    add("--list", "-l", action="store_true", help="List the templates.")
    add("--search", "-s", metavar="TEXT", default="", help="List the templates that mention this text.")
    add("--category", "-c", metavar="NAME", default="", help="List the templates of one category.")
    add("--url", metavar="URL", default="http://llm.serving.svc:8000", help="The server's URL.")
    add("--model", metavar="NAME", help="Default: the one that the server lists.")
    add("--job-name", "--name", metavar="NAME", type=object_name, default="my-benchmark", help="Default: my-benchmark.")
    add("--output", "-o", metavar="FILE", type=Path, help="Default: standard output.")
    options = parser.read(arguments)
    if options.list or options.search or options.category:
        rows = [
            [name, each.category, each.purpose]
            for name, each in TEMPLATES.items()
            if options.category.lower() in each.category
        ]
        print_columns(
            [["NAME", "CATEGORY", "PURPOSE"], *(row for row in rows if options.search.lower() in " ".join(row).lower())]
        )
        return 0
    if not (template := TEMPLATES.get(options.template)):
        raise PronyError(
            f"There is no template {options.template}.", nearest(options.template, TEMPLATES, "See --list.")
        )
    server = {**({"model": options.model} if options.model else {}), "endpoint": {"urls": [options.url]}}
    kind = BENCHMARK_SWEEP if template.category == "sweep" else BENCHMARK_JOB
    spec = {**template.spec, "benchmark": server | template.benchmark}
    resource = {"apiVersion": API_VERSION, "kind": kind.name, "metadata": {"name": options.job_name}, "spec": spec}
    text = f"# Run it with: prony kube profile -f FILE\n{yaml.safe_dump(resource, sort_keys=False)}"
    if not options.output:
        print(text, end="")
        return 0
    try:
        with options.output.open("x") as file:
            file.write(text)
    except OSError as error:
        raise PronyError(f"Cannot write {options.output}: {error.strerror}.", "Choose another --output.") from None
    note(f"Wrote {options.output}. Run it with: prony kube profile -f {options.output}")
    return 0
