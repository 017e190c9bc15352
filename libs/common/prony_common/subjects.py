"""Every subject, log and key on the bus."""

from typing import NamedTuple

ROOT = "prony.v1"
EVENTS = f"{ROOT}.events.>"
POSTED = f"{ROOT}.posted"
ALL_OVER = f"{ROOT}.over"
"""On a job's own bus: no further run will come."""
SUBMIT = f"{ROOT}.benchmarks.submit"
CANCEL = f"{ROOT}.benchmarks.cancel"
DEBUG = f"{ROOT}.diagnosis.debug"
DASHBOARD = f"{ROOT}.dashboard"
"""Apart from the subjects that subscribers may be allowed to ask on, since its answers hold logs."""
EVENT_STREAM = "PRONY_EVENTS"
SHARED_NAMESPACE = "default"
"""Runs in this namespace are left to long-lived services; a command's own services use `LOCAL_NAMESPACE`."""
LOCAL_NAMESPACE = "local"


def service(name: str, question: str) -> str:
    return f"{ROOT}.service.{name}.{question}"


class Subjects(NamedTuple):
    namespace: str
    run: str

    def _of(self, kind: str, *rest: str) -> str:
        return ".".join((ROOT, kind, self.namespace, self.run, *rest))

    @property
    def submit(self) -> str:
        return self._of("submit")

    @property
    def outcome(self) -> str:
        return self._of("outcome")

    @property
    def heartbeat(self) -> str:
        return self._of("heartbeat")

    @property
    def progress(self) -> str:
        return self._of("progress")

    @property
    def gate(self) -> str:
        return self._of("gate")

    @property
    def explain(self) -> str:
        return self._of("explain")

    def event(self, name: str) -> str:
        return self._of("events", name)

    @property
    def log_name(self) -> str:
        return f"prony-{self.namespace}-{self.run}"

    @property
    def log(self) -> str:
        return self._of("log", ">")

    @property
    def control(self) -> str:
        return self._of("log", "control", ">")

    @property
    def facts(self) -> str:
        return self._of("log", "control", "facts")

    def orders(self, worker: str) -> str:
        return self._of("log", "control", "orders", worker)

    def records(self, share: int) -> str:
        return self._of("log", "records", *([str(share)] if share else []))

    @property
    def live_totals(self) -> str:
        return self._of("totals")

    @property
    def samples(self) -> str:
        return self._of("log", "samples")

    @property
    def results(self) -> str:
        return self._of("log", "results")

    @property
    def dataset_blob(self) -> str:
        return f"{self.log_name}-dataset"

    @property
    def summary_blob(self) -> str:
        return f"{self.log_name}-summary"

    @property
    def tokenizer_blob(self) -> str:
        return f"{self.log_name}-tokenizer"
