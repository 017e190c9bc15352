"""The Xids and other kernel events that the agents have seen, and the nodes of which that is not known."""

from prony_cluster.agents import Agents
from prony_cluster.sources import Sources
from prony_common.events import NodeIncident
from prony_common.ordering import natural_key
from prony_kube import names
from prony_kube.api import Api
from prony_kube.objects import name_of
from prony_monitoring.questions import KEPT_INCIDENTS, Incidents

MAX_INCIDENTS = 1000


async def read_incidents(api: Api, node: str, limit_s: float) -> Incidents:
    """Of one node, or with an empty name of all."""
    agents = await Agents.find(api, limit_s)
    if not agents.are_listed:
        return Incidents([], ["The agents: you may not list pods everywhere."])
    if not agents.pods:
        return Incidents([], ["No node's kernel log is watched. Set the chart's agent.enabled."])
    if node and node not in agents.pods:
        return Incidents([], [f"The kernel's log of {node} is not watched: no agent runs there."], unwatched=[node])
    sources = Sources(api, None)
    gaps = sources.gaps
    nodes = [] if node else await sources.objects(names.NODE) or []
    unwatched = sorted({*map(name_of, nodes)} - agents.pods.keys(), key=natural_key)
    if unwatched:
        gaps.append(f"{len(unwatched):,} of the {len(nodes):,} nodes are not watched: no agent runs there.")
    replies = await agents.ask([node] if node else agents.pods, "incidents", list[NodeIncident], gaps)
    for name, reply in replies.items():
        if len(reply) >= KEPT_INCIDENTS:
            gaps.append(f"The agent on {name} keeps its last {KEPT_INCIDENTS} events. Its kernel's log may have more.")
    items = sorted((each for reply in replies.values() for each in reply), key=lambda each: each.time, reverse=True)
    return Incidents(items[:MAX_INCIDENTS], gaps, len(items), len(replies), unwatched)
