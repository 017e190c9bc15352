"""`prony cluster COMMAND`."""

from prony._arguments import dispatch

COMMANDS = {
    "overview": ("overview", "show nodes, GPUs, teams and their utilization"),
    "query": ("query", "query Prometheus, in PromQL or by a query's name"),
    "logs": ("logs", "search the logs of containers and nodes"),
    "audit": ("audit", "check the cluster's monitoring against a checklist"),
    "slurm": ("slurm", "show Slurm's nodes, queue, quotas and job history"),
}


def main(arguments: list[str]) -> int:
    return dispatch("cluster", "prony._commands.cluster", COMMANDS, arguments)
