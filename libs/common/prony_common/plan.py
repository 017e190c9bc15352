"""A run's plan: everything that decides its requests, resolved and free of secrets and paths."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

LOG_FORMAT = 1
SECOND = 1_000_000_000
MILLISECOND = 1_000_000


class Secret(Struct, frozen=True):
    """A part of every request whose value a worker takes from the environment variable `variable`."""

    place: Literal["api-key", "header", "query", "body"]
    name: str
    variable: str


class Endpoint(Struct, frozen=True, kw_only=True):
    urls: list[str]
    models: list[str]
    type: str = "chat"
    streaming: bool = True
    timeout: float = 21600
    extra: dict[str, Any] = {}
    secrets: list[Secret] = []
    legacy_max_tokens: bool = False
    ask_usage: bool = True
    reuse_connections: bool = True
    ca_certificates: str | None = None
    insecure: bool = False


class Length(Struct, frozen=True):
    mean: float
    stddev: float = 0


class Vocabulary(Struct, frozen=True):
    """Pieces of text that are one token each, also when joined. An opener may begin a prompt."""

    openers: list[str]
    words: list[str]
    tokenizer: str | None = None


class Workload(Struct, frozen=True, kw_only=True):
    seed: int
    vocabulary: Vocabulary
    isl: Length
    osl: Length | None = None
    entries: int | None = None


class Phase(Struct, frozen=True, kw_only=True):
    kind: Literal["warmup", "profiling"] = "profiling"
    concurrency: int | None = None
    rate: float | None = None
    smoothness: float | None = 1
    """The shape of the gamma distribution of gaps: 1 is Poisson, and None is evenly spaced."""
    requests: int | None = None
    """With a rate this is always known: it counts the requests that are due within the duration."""
    duration: float | None = None
    grace: float | None = None

    @property
    def open_ended(self) -> bool:
        """Whether the server's speed decides how many requests there are."""
        return self.duration is not None and self.rate is None


class Plan(Struct, frozen=True, kw_only=True):
    run: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}$")]
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,63}$")]
    endpoint: Endpoint
    workload: Workload
    phases: list[Phase]
    workers: int = 1
    slos: dict[str, float] = {}
    abort_error_rate: float | None = None
    input_config: dict[str, Any] = {}
    command: str = ""
    notes: list[str] = []
    log_format: int = LOG_FORMAT

    def request_id_prefix(self, phase: int) -> str:
        """Followed by the request's index in 12 hexadecimal digits, this is a UUID."""
        return f"{self.run[:8]}-{self.run[8:12]}-4000-8{phase:03x}-"
