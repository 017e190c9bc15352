"""The routes that control a server between runs: they clear its prefix cache, and start and stop its profiler."""

from __future__ import annotations

import json
from contextlib import suppress
from time import monotonic, sleep
from typing import TYPE_CHECKING

from prony_common.errors import NotOffered, PronyError, UsageError
from prony_common.servers.kinds import SGLANG, VLLM
from prony_plan.options import Options
from prony_plan.settings.launch import Launch

if TYPE_CHECKING:  # a config is checked before the slow imports
    from prony_plan.client import Answer, Client

NO_SUCH_ROUTE = (404, 405, 501)
PARTLY_DONE = 206  # from SGLang's router, when only some of its workers have cleared theirs
BUSY = (409, 423, 429, 503)
FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 1
RESET_FLAG = "--reset-kv-cache"
PROFILER_FLAG = "--server-profiler"
TURN_PROFILER_ON = (
    """Start vLLM with --profiler-config '{"profiler": "torch", "torch_profiler_dir": "/traces"}', """
    "or SGLang with SGLANG_TORCH_PROFILER_DIR set."
)


def _post(client: Client, path: str, limit_s: float, flag: str) -> tuple[Answer, str]:
    """To a path at the server's root, or beside its /v1. It also returns the answer in words."""
    prefix = client.path.rpartition("/v1/")[0]
    if path.startswith(f"{prefix}/"):
        prefix = ""
    path = f"{prefix}/{path.lstrip('/')}"
    try:
        answer = client.ask(path, b"", limit_s)
    except ConnectionError as error:
        raise PronyError(f"{flag}: {error}") from None
    return answer, client.said(answer, path)


def check_trace_folder(options: Options, launch: Launch) -> None:
    profiler = options.config.endpoint.server_profiler
    if not profiler.dir:
        return
    name = options.name("endpoint.server_profiler.dir")
    by_hand = "Leave it out, and read the traces with prony kernels."
    if options.host.restricted or launch.id:
        raise NotOffered(f"{name} names a folder of the host, which a submission or a resource may not.", by_hand)
    if launch.use_services:
        raise UsageError(f"{name} needs the result folder, which with --use-services is on another machine.", by_hand)
    if not profiler.enabled:
        raise UsageError(f"{name} needs the server's profiler.", f"Add {PROFILER_FLAG}.")


def switch_profiler(client: Client, path: str, limit_s: float) -> None:
    answer, said = _post(client, path, limit_s, PROFILER_FLAG)
    if answer.status in NO_SUCH_ROUTE:
        routes = "--server-profiler-start-path and -stop-path name other routes"
        fix = f"{TURN_PROFILER_ON} Or leave out {PROFILER_FLAG}; {routes}."
        raise PronyError(f"{PROFILER_FLAG}: the server has no profiler, or it is turned off. {said}", fix)
    if answer.status >= 300:
        raise PronyError(f"{PROFILER_FLAG}: {said}", f"See the server's log. {TURN_PROFILER_ON}")


def _is_in_use(answer: Answer, path: str) -> bool:
    """Neither server clears a cache while a request holds a part of it. vLLM says so with 200, and SGLang with 400."""
    if answer.status in (PARTLY_DONE, *BUSY) or (answer.status == 400 and path.endswith(SGLANG.reset_route)):
        return True
    with suppress(ValueError, AttributeError, RecursionError):
        return answer.status < 300 and json.loads(answer.body).get("success") is False
    return False


def _reset_when_idle(client: Client, path: str, limit_s: float, retry_s: float) -> tuple[Answer, str]:
    deadline = monotonic() + retry_s
    pause_s = FIRST_PAUSE_S
    while True:
        answer, said = _post(client, path, limit_s, RESET_FLAG)
        if not _is_in_use(answer, path):
            return answer, said
        if (left_s := deadline - monotonic()) <= 0:
            raise PronyError(
                f"{RESET_FLAG}: {client.name} did not clear its cache within {retry_s:g} s. {said}",
                "It cannot while requests use it. Stop other clients, or raise --reset-kv-cache-timeout-seconds.",
            )
        sleep(min(pause_s, left_s))
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


def reset_cache(
    client: Client, given_path: str | None, owner: str, limit_s: float, retry_s: float | None = None
) -> None:
    """Without a given path it tries the known ones, first that of the model list's `owner`.

    A busy server is asked again for `retry_s`, by default for as long as one request may take.
    """
    known = [SGLANG.reset_route, VLLM.reset_route] if owner == "sglang" else [VLLM.reset_route, SGLANG.reset_route]
    refusals = []
    for path in [given_path] if given_path else known:
        answer, said = _reset_when_idle(client, path, limit_s, limit_s if retry_s is None else retry_s)
        if answer.status < 300:
            return
        refusals.append(said)
        if answer.status not in NO_SUCH_ROUTE:
            break
    fix = "vLLM has the route only with VLLM_SERVER_DEV_MODE=1; --reset-kv-cache-path names another."
    raise PronyError(f"{RESET_FLAG}: {' '.join(refusals)}", fix)
