"""The APIs that Prony speaks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from prony_common.plan import Endpoint
from prony_workload.endpoints import openai
from prony_workload.reply import Reply


class Api(NamedTuple):
    path: str
    body: Callable[[Endpoint, str, str, int | None], dict[str, Any]]
    """From the endpoint, the model, the prompt and the output length."""
    reply: type[Reply]


APIS = {
    "chat": Api("/v1/chat/completions", openai.chat_body, openai.OpenAiReply),
    "completions": Api("/v1/completions", openai.completion_body, openai.OpenAiReply),
}
