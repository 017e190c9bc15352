"""A named query, and the pieces that give every exporter's series the same `node` and `gpu` labels."""

import re
from typing import Literal, NamedTuple

POOLS = "prony:node_pool"
_FILTER = re.compile(r"«(\w*)»")


def series(name: str, matchers: str = "", node_label: str = "") -> str:
    """With a place for `Query.promql`'s filters. A name with ( or | is a pattern."""
    pattern = f'__name__=~"{name}"' if re.search("[(|]", name) else ""
    return f"{'' if pattern else name}{{{','.join(filter(None, [pattern, matchers, f'«{node_label}»']))}}}"


def on_node(expression: str) -> str:
    """The first of the labels that exporters name a node by, without a port."""
    joined = f'label_join({expression}, "node", ";", "node", "Hostname", "hostname", "instance")'
    return f'label_replace({joined}, "node", "$1", "node", ";*([^;]+?)(?::[0-9]+)?(?:;.*)?")'


def of_gpu(expression: str, *more: str) -> str:
    """One value for each GPU: MIG instances and sharing pods repeat the board's, and so may two exporters."""
    numbered = f'label_join({on_node(expression)}, "gpu", "", "gpu", "gpu_id")'
    return f"max by ({', '.join(['node', 'gpu', 'UUID', *more, '«labels»'])}) ({numbered})"


def either(*expressions: str) -> str:
    return "(" + " or ".join(expressions) + ")"


class Query(NamedTuple):
    """`each` has the finest series there are. A `ratio` is their sum over that of `over`; a `p99` is of buckets."""

    title: str
    unit: str
    """Grafana's name for it."""
    each: str
    by: tuple[str, ...] = ("node",)
    fold: Literal["sum", "avg", "max", "min", "ratio", "p99"] = "sum"
    over: str = ""

    def grouped(self, expression: str, fold: str, by: tuple[str, ...], match: str = "", variables: bool = False) -> str:
        def filters(found: re.Match[str]) -> str:
            if found[1] == "labels":
                return ", ".join(label for label in by if label not in ("node", "gpu", "pool", "le"))
            chosen = {"": [], "pod": ["node", "namespace"]}.get(found[1], [found[1]]) if variables else []
            own = (f'{label}=~"${"namespace" if label == "namespace" else "node"}"' for label in chosen)
            return ",".join(filter(None, [*own, match]))

        text = _FILTER.sub(filters, expression).replace(",}", "}").replace(", )", ")").replace("{}", "")
        if "pool" in by:
            text = f"({text}) * on (node) group_left (pool) {POOLS} or ignoring (pool) ({text})"
        return f"{fold} by ({', '.join(by)}) ({text})"

    def promql(self, by: tuple[str, ...] | None = None, match: str = "", variables: bool = False) -> str:
        """`match` goes into every selector, and with `variables` so do Grafana's $node and $namespace."""
        labels = self.by if by is None else by
        if self.fold == "p99":
            return f"histogram_quantile(0.99, {self.grouped(self.each, 'sum', (*labels, 'le'), match, variables)}) >= 0"
        if self.fold == "ratio":
            top, bottom = (self.grouped(each, "sum", labels, match, variables) for each in (self.each, self.over))
            return f"100 * {top} / ({bottom} > 0)"
        return self.grouped(self.each, self.fold, labels, match, variables)
