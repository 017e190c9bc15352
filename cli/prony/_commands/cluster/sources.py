"""Connects a `prony cluster` command to the Kubernetes API and Prometheus, or to the one that can be reached."""

import argparse
import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Literal, TypeVar

from prony._commands.kube.connection import api_from
from prony_cluster.sources import Sources
from prony_common.errors import PronyError
from prony_kube.api import ApiError
from prony_kube.backends import find_prometheus, is_url

T = TypeVar("T")
Needs = Literal["api-or-prometheus", "prometheus", "nothing"]


async def _connect(options: argparse.Namespace, needs: Needs, stack: AsyncExitStack) -> Sources:
    address = options.prometheus or os.environ.get("PRONY_PROMETHEUS_URL", "")
    api = None
    gaps = []
    if needs != "prometheus" or not is_url(address):
        try:
            api = await stack.enter_async_context(api_from(options))
            await api.call("GET", "/version")
        except PronyError as error:
            api_is_optional = is_url(address) or needs == "nothing"
            logged_out = isinstance(error, ApiError) and error.status == 401
            if logged_out or not api_is_optional:
                raise PronyError(error.cause, f"{error.fix} To use only Prometheus, give --prometheus URL.") from None
            api = None
            gaps.append(f"The Kubernetes API: {error.cause}")
    return Sources(api, await find_prometheus(api, address), options.pool_label, options.match, gaps)


def with_sources(options: argparse.Namespace, work: Callable[[Sources], Awaitable[T]], needs: Needs) -> T:
    async def run() -> T:
        async with AsyncExitStack() as stack:
            return await work(await _connect(options, needs, stack))

    return asyncio.run(run())
