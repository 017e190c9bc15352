"""What each of a benchmark's containers finds around it."""

import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import msgspec

from prony_common.bus import Bus
from prony_common.bus.jetstream import connected
from prony_kube.controller import BUS_WAIT_S, SIGNALS, SPEC_FILE, SPEC_FOLDER, ControllerConfig
from prony_kube.signals import Signals

OWNER = "controller-pod"


def controller_config() -> ControllerConfig:
    return msgspec.json.decode(Path(SPEC_FOLDER, SPEC_FILE).read_bytes(), type=ControllerConfig)


def signals() -> Signals:
    return Signals(Path(SIGNALS))


def bus_url() -> str:
    return os.environ["PRONY_BUS"]


def bus() -> AbstractAsyncContextManager[Bus]:
    return connected(bus_url(), limit_s=BUS_WAIT_S)
