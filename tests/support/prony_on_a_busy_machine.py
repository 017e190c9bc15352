"""The `prony` command, except that a search never blames the client, as it would whenever the machine is busy."""

from prony._main import main, prepare_process

prepare_process()

from prony_analysis import search  # noqa: E402

assert search._client_fell_short
search._client_fell_short = lambda _: False
main()
