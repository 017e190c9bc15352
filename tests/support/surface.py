"""Lists the public surface: what programs may rely on. Each name has a set of words, such as its types or choices.

Run as a program, it prints the listing.
"""

import argparse
import inspect
import io
import json
import re
import tempfile
import typing
from collections import defaultdict
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import msgspec
import yaml

import prony
from prony._launch.pod.results_server import platform_app
from prony._main import _dispatch
from prony_kube.store import Retention, Store
from prony_plan.flags import flags_of
from prony_plan.schema import CHOICES

ROOT = Path(prony.__file__).parents[2]
CHART = ROOT / "deploy" / "helm" / "prony"
SETTING_CHOICES = {flag.name: CHOICES.get(flag.path) for command in ("sweep", "search") for flag in flags_of(command)}


def schema_words(name, schema, document, *, is_input, seen=()):
    """An input must stay optional, and an output must stay present."""
    if reference := schema.get("$ref"):
        target = document
        for key in reference.split("/")[1:]:
            target = target[key]
        if reference not in seen:
            yield from schema_words(name, target, document, is_input=is_input, seen=(*seen, reference))
        return
    kinds = schema.get("type", [])
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        yield name, kind
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        yield name, "open"
    for value in schema.get("enum", []):
        yield name, f"={value}"
    inner = [(name, each) for each in schema.get("anyOf", []) + schema.get("oneOf", [])]
    inner += [(f"{name}[{place}]", each) for place, each in enumerate(schema.get("prefixItems", []))]
    inner += [(f"{name}[]", schema.get("items")), (f"{name}.*", schema.get("additionalProperties"))]
    for key, each in schema.get("properties", {}).items():
        inner.append((f"{name}.{key}", each))
        is_required = key in schema.get("required", [])
        if is_input and not is_required:
            yield f"{name}.{key}", "optional"
        elif not is_input:
            yield f"{name}.{key}", "present"
    for inner_name, each in inner:
        if isinstance(each, dict):
            yield from schema_words(inner_name, each, document, is_input=is_input, seen=seen)


def function_words(name, function):
    yield name, "function"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        key = f"{name}({parameter.name})"
        yield key, parameter.kind.name.lower()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield key, f"place={place}"
        if parameter.default is not parameter.empty:
            yield key, f"default={parameter.default!r}"


def class_words(name, kind):
    """With the fields of the types that it holds."""
    for inner in typing.get_args(kind):
        yield from class_words(name, inner)
    if not inspect.isclass(kind) or not kind.__module__.startswith("prony"):
        return
    yield name, "class"
    hints = typing.get_type_hints(kind)
    for key in {*dir(kind), *hints} - {*dir(msgspec.Struct), *dir(tuple), *dir(Exception)}:
        if key.startswith("_"):
            continue
        if inspect.isfunction(member := getattr(kind, key, None)):
            yield from function_words(f"{name}.{key}", member)
        else:
            yield f"{name}.{key}", "attribute"
            yield from class_words(f"{name}.{key}", hints.get(key))


def python_words():
    for key in prony.__all__:
        member = getattr(prony, key)
        words = function_words if inspect.isfunction(member) else class_words
        yield from words(f"python prony.{key}", member)


def command_words(*command):
    parsers = []
    with (
        patch.object(argparse.ArgumentParser, "print_help", lambda parser: parsers.append(parser)),
        patch("prony_common.observe.configure_logs"),
        redirect_stdout(io.StringIO()) as listing,
        suppress(SystemExit),
    ):
        _dispatch([*command, "--help"])
    name = " ".join(["prony", *command])
    yield name, "command"
    for inner in re.findall(r"^  (\S+)", listing.getvalue(), re.MULTILINE):
        yield from command_words(*command, inner)
    for action in parsers[0]._actions if parsers else []:
        choices = action.choices or SETTING_CHOICES.get(action.dest) or []
        for spelling in action.option_strings or [action.dest.upper()]:
            yield f"{name} {spelling}", "switch" if action.nargs == 0 else "value"
            yield from ((f"{name} {spelling}", f"={choice}") for choice in choices)


def route_words():
    settings = {"PRONY_ADMIN_TOKEN": "a", "PRONY_TOKEN_KEY": "k", "PRONY_MAX_RESULT_BYTES": "1"}
    with tempfile.TemporaryDirectory() as folder:
        app = platform_app(Store(Path(folder)), Retention(0, 0), None, settings)
    describe = next(route.endpoint for route in app.routes if route.path == "/openapi.json")
    document = describe()
    yield from ((f"route {route.path}", "route") for route in app.routes if route.path.startswith("/api/v1"))
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            name = f"route {method.upper()} {path}"
            for parameter in operation.get("parameters", []):
                key = f"{name} ?{parameter['name']}"
                yield key, "parameter" if parameter["required"] else "optional"
                yield from schema_words(key, parameter["schema"], document, is_input=True)
            for status, response in operation["responses"].items():
                for content in response.get("content", {}).values() if status.startswith("2") else []:
                    yield from schema_words(f"{name} {status}", content.get("schema", {}), document, is_input=False)


def bus_words():
    document = json.loads((ROOT / "proto" / "asyncapi.json").read_text())
    for channel in document["channels"].values():
        if not channel["description"].startswith("Public"):
            continue
        name = f"subject {channel['address']}"
        for place, message in enumerate(channel["messages"].values()):
            payload = document["components"]["messages"][message["$ref"].split("/")[-1]]["payload"]
            is_request = place == 0 and "A request" in channel["description"]
            yield from schema_words(f"{name} {place}", payload, document, is_input=is_request)


def chart_words():
    values = json.loads((CHART / "values.schema.json").read_text())
    yield from schema_words("values", values, values, is_input=True)
    for path in sorted((CHART / "crds").iterdir()):
        spec = yaml.safe_load(path.read_text())["spec"]
        for version in spec["versions"]:
            name = f"resource {version['name']} {spec['names']['kind']}"
            yield from ((name, short) for short in spec["names"].get("shortNames", []))
            yield from schema_words(name, version["schema"]["openAPIV3Schema"], {}, is_input=True)


def variable_words():
    for page in (ROOT / "docs").glob("*.md"):
        yield from (("variables", name) for name in re.findall(r"\bPRONY_[A-Z_]*[A-Z]\b", page.read_text()))


def surface():
    found = defaultdict(set)
    commands = [command_words(), command_words("kube", "results", "list-runs")]
    for part in (python_words(), *commands, route_words(), bus_words(), chart_words(), variable_words()):
        for name, word in part:
            found[name].add(word)
    return found


def read_listing(path):
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return {name: set(words) for name, *words in rows}


if __name__ == "__main__":
    for name, words in sorted(surface().items()):
        print(name, *sorted(words), sep="\t")
