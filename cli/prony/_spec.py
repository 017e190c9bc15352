"""From a resource's spec to what the local command would have been given."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import msgspec

from prony import _command_line
from prony._config_file import Given
from prony._flags import Flag
from prony_common.credentials import API_KEY
from prony_common.errors import UsageError
from prony_kube.resources import SearchSpec, Spec

KEY_VARIABLES = (API_KEY.variable, "AIPERF_INJECTED_API_KEY", "OPENAI_API_KEY")
INJECTED = {"HEADERS": ("endpoint.headers", dict[str, str]), "ENDPOINT_URLS": ("endpoint.urls", list[str])}


def injected_variables(suffix: str) -> list[str]:
    return [f"{tool}_INJECTED_{suffix}" for tool in ("PRONY", "AIPERF")]


def _injected(environment: Mapping[str, str]) -> dict[Flag, Any]:
    """The secrets that a pod template put in the environment."""
    found: dict[Flag, Any] = {}
    if name := next((name for name in KEY_VARIABLES if environment.get(name)), None):
        found[Flag(name, "endpoint.api_key", "KEY")] = environment[name]
    for suffix, (place, kind) in INJECTED.items():
        if name := next((name for name in injected_variables(suffix) if environment.get(name)), None):
            try:
                found[Flag(name, place, "JSON")] = msgspec.json.decode(environment[name], type=kind)
            except msgspec.DecodeError:
                shape = "an object of texts" if suffix == "HEADERS" else "a list of texts"
                raise UsageError(f"{name} is not JSON, or not {shape}.", "Correct it in its Secret.") from None
    return found


def given_of(spec: Spec, environment: Mapping[str, str], flags: Mapping[Flag, Any] = {}) -> Given:
    """${NAME} is left as it is: only the command line expands it."""
    document = {"benchmark": spec.benchmark, "randomSeed": spec.random_seed, "variables": spec.variables}
    document |= {"sweep": spec.sweep, "multiRun": spec.multi_run}
    unchecked = {Flag("skipEndpointCheck", "endpoint.probe", False): False} if spec.skip_endpoint_check else {}
    return Given("the spec", _injected(environment) | unchecked | dict(flags), document)


def options_of(spec: Spec, workers: int) -> Namespace:
    options = _command_line.parser("sweep").read([])
    vars(options).update(msgspec.structs.asdict(spec.search or SearchSpec()))
    options.command = "kube profile"
    options.no_sweep_table = spec.no_sweep_table
    options.bus = "the pod's"
    options.wait_for_workers = workers
    return options
