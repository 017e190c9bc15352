"""`prony cluster COMMAND`."""

from prony._arguments import dispatch

COMMANDS = {
    "overview": ("overview", "Show nodes, GPUs, teams and their utilization."),
    "query": ("query", "Query Prometheus, in PromQL or by a query's name."),
    "logs": ("logs", "Search the logs of containers and nodes."),
    "audit": ("audit", "Check the cluster's monitoring against a checklist."),
    "slurm": ("slurm", "Show Slurm's nodes, queue, quotas and job history."),
}


def main(arguments: list[str]) -> int:
    return dispatch("cluster", "prony._commands.cluster", COMMANDS, arguments)
