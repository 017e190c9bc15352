"""`prony mock-server`."""

import signal
import sys
from typing import get_args

import msgspec
import uvloop

from prony._arguments import Parser, port
from prony_common.machine import raise_descriptor_limit
from prony_common.observe import configure_logs
from prony_common.processes import until_signalled
from prony_common.service import race
from prony_mock.settings import Settings
from prony_plan.validation import convert


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def main(arguments: list[str]) -> int:
    description = "Runs a simulated LLM server with OpenAI's API. It counts each word as one token."
    parser = Parser("mock-server", "[FLAG ...]", description)
    parser.add_argument("--host", default="127.0.0.1", help="Address to listen on. Default: 127.0.0.1.")
    parser.add_argument("--port", type=port, default=8000, help="Port to listen on; 0 picks a free one. Default: 8000.")
    for field in msgspec.structs.fields(Settings):
        _, meta = get_args(field.type)
        meaning = f"{meta.description} Default: {field.default}."
        parser.add_argument(_flag(field.name), default=field.default, help=meaning)
    options = parser.read(arguments)
    settings = convert(vars(options), Settings, _flag)

    from prony_common.web import listen, serve_http
    from prony_mock.app import create_app
    from prony_mock.model import Model

    async def serve() -> None:
        model = Model(settings)
        listener, url = listen(options.host, options.port)
        print(f"The mock server is listening on {url}", flush=True)
        await race(
            until_signalled(signal.SIGINT, signal.SIGTERM),
            model.run(),
            serve_http(create_app(model, settings), listener),
        )

    configure_logs(sys.stderr, "info")
    raise_descriptor_limit()
    uvloop.run(serve())
    return 0
