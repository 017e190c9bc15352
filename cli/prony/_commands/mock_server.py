"""`prony mock-server`."""

import signal
import sys
from pathlib import Path
from typing import get_args

import msgspec
import uvloop

from prony._arguments import Parser, port
from prony_common.machine import raise_descriptor_limit
from prony_common.observe import configure_logs
from prony_common.processes import until_signalled
from prony_common.service import race
from prony_mock.like import describe, settings_like
from prony_mock.settings import Settings
from prony_plan.validation import convert
from prony_prediction.server_model import load_model


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def main(arguments: list[str]) -> int:
    description = "Runs a simulated LLM server with OpenAI's API. It counts each word as one token."
    parser = Parser("mock-server", "[FLAG ...]", description)
    parser.add_argument("--host", default="127.0.0.1", help="Address to listen on. Default: 127.0.0.1.")
    parser.add_argument("--port", type=port, default=8000, help="Port to listen on; 0 picks a free one. Default: 8000.")
    parser.add_argument(
        "--like",
        metavar="MODEL",
        type=Path,
        help="Stand in for the server in this file of prony fit: take its name, costs and limits. Other flags win.",
    )
    for field in msgspec.structs.fields(Settings):
        _, meta = get_args(field.type)
        meaning = f"{meta.description} Default: {field.default}."
        parser.add_argument(_flag(field.name), help=meaning)
    options = parser.read(arguments)
    like = load_model(options.like) if options.like else None
    given = {name: value for name in Settings.__struct_fields__ if (value := getattr(options, name)) is not None}
    settings = convert((settings_like(like) if like else {}) | given, Settings, _flag)

    from prony_common.web import listen, serve_http
    from prony_mock.app import create_app
    from prony_mock.model import Model

    async def serve() -> None:
        model = Model(settings, like.costs if like else None)
        listener, url = listen(options.host, options.port)
        print(f"The mock server is listening on {url}", flush=True)
        if like:
            print(*describe(like, settings), sep="\n", flush=True)
        await race(
            until_signalled(signal.SIGINT, signal.SIGTERM),
            model.run(),
            serve_http(create_app(model, settings), listener),
        )

    configure_logs(sys.stderr, "info")
    raise_descriptor_limit()
    uvloop.run(serve())
    return 0
