import subprocess

import pytest
from hypothesis import settings

from support.processes import Nats, mock_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mock():
    with mock_server("--step-ms", "4") as url:
        yield url


@pytest.fixture
def nats(tmp_path_factory):
    server = Nats(tmp_path_factory.mktemp("nats"))
    yield server
    server.kill()


@pytest.fixture
def spawn():
    """subprocess.Popen, for processes that are killed when the test ends."""
    started = []

    def start(command, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(list(map(str, command)), **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
