"""A user's own API: a sandboxed Jinja template for the body, and a JMESPath to the text of a reply."""

import json
from typing import Any

import jmespath
import msgspec

from prony_common.errors import UsageError
from prony_common.plan import Endpoint, Template
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json
from prony_workload.reply import Reply, stated_error
from prony_workload.sandbox import compile_template

USUAL_FIELDS = (
    "choices[0].delta.content || choices[0].message.content || choices[0].text || token.text"
    " || text || content || generated_text || response || output || result"
)


def template_api(template: Template) -> Api:
    render = compile_template(template.body, "The payload template")
    try:
        find = jmespath.compile(template.response_field or USUAL_FIELDS).search
    except jmespath.exceptions.JMESPathError:
        cause = f"The response field {template.response_field!r} is not a valid JMESPath expression."
        raise UsageError(cause, "Write it like a.b[0].text.") from None

    def body(endpoint: Endpoint, model: str, messages: list[Json], turn: Content, limit: int | None) -> Json:
        lists = {
            "text": turn.texts,
            "image": turn.images,
            "audio": turn.audios,
            "video": turn.videos,
            "passage": turn.passages,
        }
        variables: Json = {f"{name}s": values for name, values in lists.items()}
        variables |= {name: values[0] if values else None for name, values in lists.items()}
        variables |= {"query": turn.query, "queries": [turn.query] if turn.query else [], "role": turn.role}
        variables |= {"model": model, "messages": messages, "max_tokens": limit, "stream": endpoint.streaming}
        text = render(variables)
        try:
            return msgspec.json.decode(text, type=Json)
        except msgspec.DecodeError as error:
            cause = f"The payload template does not produce a JSON object: {error}."
            raise UsageError(cause, "Write values as {{ text|tojson }}.") from None

    class TemplateReply(Reply):
        __slots__ = ()

        def read(self, payload: bytes, at: int) -> None:
            document: Any = msgspec.json.decode(payload)
            if isinstance(document, dict) and document.get("error"):
                self.fail("StreamError", stated_error(document))
                return
            found = find(document)
            if found or (not template.response_field and not self.streamed):
                # How this API marks the end of a reply is not known, so any reply with output counts as complete.
                self.finish_reason = "stop"
                self.add_output(found if isinstance(found, str) else json.dumps(found or document), "", at)

    return Api("", body, TemplateReply, needs_model=False, media=("images", "audios", "videos"))
