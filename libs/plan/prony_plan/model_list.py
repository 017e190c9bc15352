"""What a server says of its models. A list may be partial or wrong, so it only explains a refusal and never is one."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from prony_common.errors import PronyError, nearest
from prony_plan.client import Client
from prony_workload.endpoints.api import Api

LIST_LIMIT_S = 10
MOST_SHOWN = 5
# What a router lists when it could not learn the name from its workers.
PLACEHOLDER = "unknown"
CONTEXT_FIELDS = ("max_model_len", "context_window", "context_length", "max_context_length")


@dataclass(frozen=True)
class ModelList:
    names: list[str] = field(default_factory=list)
    owner: str = ""
    context_lengths: dict[str, int] = field(default_factory=dict)

    @property
    def real_names(self) -> list[str]:
        return [name for name in self.names if name != PLACEHOLDER]

    def find(self, model: str) -> str | None:
        """Its name in the list. Ollama adds a tag, and Gemini a prefix."""
        return next((name for name in (model, f"{model}:latest", f"models/{model}") if name in self.names), None)

    def lacks(self, model: str) -> bool:
        return bool(self.real_names) and not self.find(model)

    def context_length(self, model: str) -> int | None:
        return self.context_lengths.get(self.find(model) or "")

    def shown(self) -> str:
        more = len(self.names) - MOST_SHOWN
        return ", ".join(self.names[:MOST_SHOWN]) + (f" and {more} more" if more > 0 else "")

    def suggestion(self, model: str) -> str:
        return nearest(model, self.real_names, f"Pass --model {self.real_names[0]}.")

    def not_served(self, server: str, model: str, said: str = "") -> PronyError:
        cause = f"{server} does not serve the model {model!r}; it lists {self.shown()}. {said}"
        return PronyError(cause.rstrip(), self.suggestion(model))


def _context_length(model: dict[str, Any]) -> int | None:
    values = (model.get(name) for name in CONTEXT_FIELDS)
    return next((value for value in values if type(value) is int and value > 0), None)


def list_models(client: Client, api: Api) -> ModelList:
    """Empty where the server has no list."""
    tail = api.path.removeprefix("/v1")
    is_beside = api.path.startswith("/v1") and client.path.endswith(tail)
    path = client.path.removesuffix(tail) + "/models" if is_beside else "/v1/models"
    with suppress(ConnectionError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        answer = client.ask(path, None, LIST_LIMIT_S)
        models = json.loads(answer.body)["data"] if answer.status == 200 else []
        return ModelList(
            names=[str(model["id"]) for model in models],
            owner=str(next((model.get("owned_by", "") for model in models), ""))[:40],
            context_lengths={str(model["id"]): length for model in models if (length := _context_length(model))},
        )
    return ModelList()
