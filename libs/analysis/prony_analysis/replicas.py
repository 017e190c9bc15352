"""Each pod or replica of a run's server, with what it said of itself during the load."""

import msgspec
from msgspec import Struct

from prony_analysis.runs import Run
from prony_analysis.servers import Servers, kind_of
from prony_analysis.targets import number
from prony_analysis.timeline import Event, Track
from prony_analysis.words import Rows
from prony_common.plan import SECOND

NOT_READ = "not read"


class _Pod(Struct):
    name: str
    node: str = ""


class _Group(Struct):
    pods: list[_Pod] = []


class _Deployment(Struct):
    groups: list[_Group] = []
    watched: bool = False


class Replicas(Struct):
    """`rows` begin with their header. `events` say what happened to the pods."""

    title: str
    rows: Rows
    events: list[str]
    notes: list[str]


def _deployment(run: Run) -> _Deployment | None:
    try:
        return msgspec.convert(run.summary.get("deployment"), _Deployment)
    except msgspec.ValidationError:
        return None


def _pod_of(track: Track) -> str:
    """A pod's track is named after it, with more words if it has several engines."""
    return track.name.partition(" ")[0]


def _role(servers: Servers, track: Track) -> str:
    return "gateway" if kind_of(track).gateway and not track.routed else servers.pool_of(track)


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def _figures(servers: Servers, track: Track, role_total: float) -> dict[str, float | None]:
    requests = servers.requests_at([track])
    hits = servers.timeline.increase([track], "cache_hits")
    queries = servers.timeline.increase([track], "cache_queries")
    return {
        "Requests": requests,
        "Share, %": 100 * requests / role_total if requests is not None and role_total else None,
        "Queue, ms": servers.mean_ms("queue", [track]),
        "TTFT, ms": servers.mean_ms("ttft", [track]),
        "ITL, ms": servers.mean_ms("itl", [track]),
        "Running": servers.mean_of("running", track),
        "Waiting": servers.mean_of("waiting", track),
        "KV cache, %": _percent(servers.mean_of("kv_usage", track)),
        "Cache hits, %": 100 * hits / queries if hits is not None and queries else None,
        "Preempted": servers.timeline.increase([track], "preemptions"),
    }


def _cells(servers: Servers, tracks: list[Track], are_all: bool) -> list[dict[str, str]]:
    """The figures that any track has. A share of the requests needs the count of every replica."""
    roles = [_role(servers, track) for track in tracks]
    totals = dict.fromkeys(roles, 0.0)
    counts = [servers.requests_at([track]) for track in tracks]
    if are_all and None not in counts:
        for role, count in zip(roles, counts, strict=True):
            totals[role] += count or 0
    every = [_figures(servers, track, totals[role]) for role, track in zip(roles, tracks, strict=True)]
    titles = [title for title in every[0] if any(each[title] is not None for each in every)] if every else []
    return [
        ({"Role": role or "engine"} if any(roles) else {})
        | {title: NOT_READ if (value := figures[title]) is None else number(value) for title in titles}
        for role, figures in zip(roles, every, strict=True)
    ]


def _event_words(event: Event, start_ns: int) -> str:
    seconds = (event.time_ns - start_ns) / SECOND
    return f"{'Before the load' if seconds < 0 else f'After {seconds:,.0f} s'}, {event.text}."


def replicas_of(run: Run) -> Replicas | None:
    """None if the run knows no pods, and saw one replica at most."""
    servers = Servers(run.timeline, run.summary)
    deployment = _deployment(run)
    nodes = {pod.name: pod.node for group in deployment.groups for pod in group.pods} if deployment else {}
    tracks = [*(each for each in servers.gateways if _pod_of(each) in nodes), *(servers.engines or servers.routed)]
    if not nodes and len(tracks) < 2:
        return None
    sampled = set(map(_pod_of, tracks))
    unsampled = [name for name in nodes if name not in sampled]
    cells = dict(zip((track.name for track in tracks), _cells(servers, tracks, not unsampled), strict=True))
    titles = list(next(iter(cells.values()), {}))
    cells |= {name: dict.fromkeys(titles, NOT_READ) for name in unsampled}
    rows = [["Pod", "Node", *titles] if nodes else ["Replica", *titles]]
    for name, own in cells.items():
        node = [nodes.get(name.partition(" ")[0]) or NOT_READ] if nodes else []
        rows.append([name, *node, *own.values()])
    notes = {
        "Times and levels are the server's own means during the load.": bool(titles),
        "None has figures of its own. --server-metrics takes the address of each one's metrics.": not titles,
        "The server also served other requests, and these figures count them.": servers.has_other_traffic,
        f"The metrics of {len(unsampled):,} of the {len(nodes):,} pods were not read.": bool(unsampled),
        "The pods were not watched all along, so a restart may be missing.": bool(
            deployment and not deployment.watched
        ),
    }
    events = [_event_words(each, run.timeline.start_ns) for each in run.timeline.events if each.kind != "shared"]
    title = "The server's pods" if nodes else "The server's replicas"
    return Replicas(title, rows, events, [text for text, holds in notes.items() if holds])
