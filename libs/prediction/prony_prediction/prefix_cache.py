"""How much of each prompt a prefix cache serves, if it drops what was used longest ago.

The cache is a tree. A node holds what one request added, and hangs below the node that served its prefix. A prompt's
block ids each stand for all before them, so the longest cached prefix is found by bisection.
"""

from bisect import bisect_left
from collections import OrderedDict
from dataclasses import dataclass, field

from prony_workload.reuse import Prefixes


@dataclass(eq=False, slots=True)
class Node:
    parent: "Node | None"
    tokens: float
    """Its own."""
    depth: float
    """With those of the nodes above it."""
    ids: list[int] = field(default_factory=list)


class PrefixCache:
    def __init__(self, size: float) -> None:
        self._free = size
        self._nodes: OrderedDict[Node, None] = OrderedDict()  # a child always comes before its parent
        self._by_id: dict[int, Node] = {}

    def send(self, prefixes: Prefixes | None, input_tokens: int, output_tokens: int) -> tuple[float, Node]:
        """For a prompt with no history. Gives its cached tokens, and the node of its reply."""
        parent = None
        cached = shared = 0.0
        if prefixes:
            ids = prefixes.ids
            known = bisect_left(range(len(ids)), True, key=lambda place: int(ids[place]) not in self._by_id)
            parent = self._by_id[int(ids[known - 1])] if known else None
            cached = float(prefixes.tokens[:known].sum())
            shared = float(prefixes.tokens.sum())
            if known < len(ids):
                parent = self._add(Node(parent, shared - cached, shared, ids[known:].tolist()))
        return cached, self._reply(parent, shared, input_tokens + output_tokens)

    def go_on(self, history: Node, input_tokens: int, output_tokens: int) -> tuple[float, Node]:
        """For a prompt that begins with an earlier request and its reply."""
        kept: Node | None = history
        while kept and kept not in self._nodes:
            kept = kept.parent
        cached = kept.depth if kept else 0
        return cached, self._reply(kept, cached, input_tokens + output_tokens)

    def _add(self, node: Node) -> Node:
        self._nodes[node] = None
        self._by_id.update(dict.fromkeys(node.ids, node))
        self._free -= node.tokens
        return node

    def _reply(self, parent: Node | None, above: float, total: int) -> Node:
        node = self._add(Node(parent, max(0, total - above), total))
        while parent:
            self._nodes.move_to_end(parent)
            parent = parent.parent
        while self._free < 0 and self._nodes:
            dropped, _ = self._nodes.popitem(last=False)
            self._free += dropped.tokens
            for each in dropped.ids:
                self._by_id.pop(each, None)
            dropped.ids = []
        return node
