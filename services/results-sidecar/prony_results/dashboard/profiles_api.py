"""The routes for kernel profiles: the folders that prony ncu and prony kernels wrote, and WorkloadProfiles."""

import asyncio
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import Depends, HTTPException

from prony_analysis.charts import Chart, kernel_charts
from prony_analysis.runs import read_json
from prony_analysis.words import Facts
from prony_analysis.words.kernels import answer_of, profile_notes, time_shares
from prony_common.errors import PronyError, printable
from prony_common.ordering import natural_key
from prony_common.profiles import Problem, Profile, unreadable_profile
from prony_monitoring.questions import NamedProfile, Question
from prony_results.dashboard.cluster_answers import ClusterAnswers
from prony_results.dashboard.index import Index
from prony_results.dashboard.listing import Limit, Offset, Page
from prony_results.dashboard.routing import Routes

CHARTED_KERNELS = 12
MOST_KEPT = 10_000


class Profiles(Page[NamedProfile]):
    """The profiles are listed without their kernels."""

    not_checked: list[str]
    read_at: datetime


class ProfileDetail(NamedProfile):
    """`profile` has one page of the `stored_kernels`, and `labels` are their short names.

    For a trace, `time_shares` are by the key of each time, and `ncu_command` profiles its costliest kernel.
    """

    labels: list[str]
    charts: list[Chart]
    ncu_command: str
    answer: str
    time_shares: dict[str, float]
    notes: Facts
    stored_kernels: int
    read_at: datetime


def _damaged(path: Path, error: PronyError) -> Profile | None:
    """None for the profile.json of another tool."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(200)
        if b'"boundType"' in head or b'{"formatVersion":1,"boundType"'.startswith(b"".join(head.split())):
            return unreadable_profile(Problem("Damaged", error.cause.replace(str(path), path.name), error.fix))
    return None


def _keep_kernels(profile: Profile, wanted: slice) -> None:
    profile.kernels = profile.kernels[wanted]
    if profile.trace:
        profile.trace.kernels = profile.trace.kernels[wanted]


def _read(path: Path) -> Profile | None:
    try:
        return read_json(path, Profile)
    except PronyError as error:
        return _damaged(path, error)


@lru_cache(maxsize=MOST_KEPT)
def _without_kernels(path: Path, _stamp: Hashable) -> Profile | None:
    """Every run may have a trace, and an open page asks for the list again and again."""
    if profile := _read(path):
        _keep_kernels(profile, slice(0))
    return profile


def _files(index: Index) -> dict[str, Path]:
    """By the profiles' names."""
    index.freshen()
    rows = index.rows("SELECT name, profile FROM others WHERE profile NOT NULL", {})
    files = {name: Path(os.fsdecode(stored)) for name, stored in rows}
    if path := files.pop("", None):  # the served folder itself, since no URL can end in "."
        own = printable(path.resolve().parent.name)
        files[f"{own} (this folder)" if own in files else own] = path
    return files


def profiles_in_folders(index: Index) -> list[NamedProfile]:
    items = []
    for name, path in _files(index).items():
        with suppress(OSError):  # it has just been removed
            stat = path.stat()
            if profile := _without_kernels(path, (stat.st_ctime_ns, stat.st_size)):
                items.append(NamedProfile("", name, "", profile))
    return sorted(items, key=lambda each: natural_key(each.name))


def _named(index: Index, name: str) -> list[NamedProfile]:
    path = _files(index).get(name)
    return [NamedProfile("", name, "", profile)] if path and (profile := _read(path)) else []


def _detail(named: NamedProfile, wanted: slice, read_at: datetime) -> ProfileDetail:
    profile = named.profile
    trace = profile.trace
    detail = ProfileDetail(
        namespace=named.namespace,
        name=named.name,
        image=named.image,
        profile=profile,
        labels=[kernel.label for kernel in profile.kernels[wanted]],
        charts=kernel_charts(profile, CHARTED_KERNELS) if profile.kernels else [],
        ncu_command=trace.ncu_command() if trace else "",
        answer=answer_of(profile) if profile.launches else "",
        time_shares=time_shares(trace) if trace else {},
        notes=list(profile_notes(profile)),
        stored_kernels=len(profile.kernels),
        read_at=read_at,
    )
    _keep_kernels(profile, wanted)
    return detail


def add_profile_routes(
    route: Routes, index: Index, cluster: ClusterAnswers, visible_namespace: Callable[..., str]
) -> None:
    VisibleNamespace = Annotated[str, Depends(visible_namespace)]

    async def in_folder(name: str) -> Profiles:
        read_at = datetime.now(UTC)
        items = await asyncio.to_thread(_named, index, name)
        return Profiles(items, len(items), [], read_at)

    async def in_cluster(namespace: str) -> Profiles:
        if not cluster.has_cluster:
            return Profiles([], 0, [], datetime.now(UTC))
        try:
            answer = await cluster.shared(Question("profiles", namespace))
        except HTTPException as refusal:
            return Profiles([], 0, [refusal.detail], datetime.now(UTC))
        items = msgspec.json.decode(answer.data, type=list[NamedProfile])
        return Profiles(items, len(items), [], answer.read_at)

    @route("GET", "/profiles")
    async def profiles(namespace: VisibleNamespace, limit: Limit = 50, offset: Offset = 0) -> Profiles:
        found = await in_cluster(namespace)
        for each in found.items:
            _keep_kernels(each.profile, slice(0))
        items = found.items if namespace else await asyncio.to_thread(profiles_in_folders, index) + found.items
        return Profiles(items[offset : offset + limit], len(items), found.not_checked, found.read_at)

    @route("GET", "/profiles/{name:path}")
    async def profile(namespace: VisibleNamespace, name: str, limit: Limit = 50, offset: Offset = 0) -> ProfileDetail:
        """`limit` and `offset` choose the kernels."""
        found = await (in_cluster(namespace) if namespace else in_folder(name))
        for each in found.items:
            if each.name == name:
                return _detail(each, slice(offset, offset + limit), found.read_at)
        raise HTTPException(
            424 if found.not_checked else 404, " ".join(found.not_checked) or "There is no such profile."
        )
