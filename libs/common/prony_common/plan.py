"""A run's plan: everything that decides its requests, resolved and free of secrets."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from prony_common.outcomes import DEFAULT_MAX_ERROR_RATE

LOG_FORMAT = 2
MAX_TURNS = 4096
MAX_RECORDS_MANAGERS = 64
WORKERS_PER_RECORDS_MANAGER = 16
SECOND = 1_000_000_000
MILLISECOND = 1_000_000


SecretPlace = Literal["api-key", "header", "query", "body", "proxy"]
CacheBust = Literal[
    "none",
    "system_prefix",
    "system_suffix",
    "first_turn_prefix",
    "first_turn_suffix",
    "warmup_isolation_system",
    "warmup_isolation_first_turn",
]


def records_managers_for(workers: int) -> int:
    return min(MAX_RECORDS_MANAGERS, -(-workers // WORKERS_PER_RECORDS_MANAGER))


class Secret(Struct, frozen=True, omit_defaults=True):
    """A part of every request. A worker takes its value from the environment variable `variable`."""

    place: SecretPlace
    name: str
    variable: str
    public_value: str | None = None
    """Replaces the variable, for a value that is no secret because it was submitted over the bus."""


class Template(Struct, frozen=True):
    body: str
    response_field: str | None = None


class Endpoint(Struct, frozen=True, kw_only=True):
    urls: list[str]
    models: list[str]
    model_weights: list[float] | None = None
    """None takes the models in turn."""
    type: str = "chat"
    streaming: bool = True
    timeout: float = 21600
    extra: dict[str, Any] = {}
    secrets: list[Secret] = []
    template: Template | None = None
    legacy_max_tokens: bool = False
    ask_usage: bool = True
    per_chunk_usage: bool = False
    connection_reuse: str = "pooled"
    session_header: str = "X-Session-Affinity"
    ca_certificates: str | None = None
    insecure: bool = False
    use_server_token_count: bool = True
    http2: bool = False
    proxy: str | None = None
    client_certificate: tuple[str, str] | None = None
    """The paths of the certificate and of its key. Each process reads them itself, so the key is never on the bus."""
    multipart: bool = False
    """Bodies are forms, not JSON."""
    download_video: bool = False


class Length(Struct, frozen=True, omit_defaults=True):
    """Normal; log-normal with a `median`; uniform with a `spread`; or one of the weighted `peaks`."""

    mean: float
    stddev: float = 0
    median: float | None = None
    spread: float | None = None
    peaks: "list[tuple[float, Length]]" = []
    min: float | None = None
    max: float | None = None


class Vocabulary(Struct, frozen=True):
    """Pieces of text that are one token each, also when joined. An opener may begin a prompt."""

    openers: list[str]
    words: list[str]
    tokenizer: str | None = None


class Images(Struct, frozen=True):
    count: int
    width: Length
    height: Length
    format: str
    source: Literal["noise", "assets", "files"] = "noise"
    files: list[str] = []
    """Each worker reads them itself."""
    sampling: str = "random-with-replacement"


class Audio(Struct, frozen=True):
    count: int
    milliseconds: Length
    sample_rates: list[int]
    channels: int
    format: str = "wav"
    depths: tuple[int, ...] = (16,)


class Soundtrack(Struct, frozen=True):
    channels: int
    sample_rate: int
    depth: int
    codec: str


class Video(Struct, frozen=True, kw_only=True):
    count: int
    width: int
    height: int
    frames: int
    fps: int
    pattern: str
    format: str
    codec: str
    sound: Soundtrack | None = None


class Rankings(Struct, frozen=True):
    passages: Length
    passage_tokens: Length
    query_tokens: Length


class DatasetInfo(Struct, frozen=True, kw_only=True):
    """Describes a packed input file. `pools` gives each file of a random pool: its name, first row and row count."""

    format: str
    conversations: int
    requests: int
    history: bool = True
    timed: bool = False
    block_size: int = 512
    pools: list[tuple[str, int, int]] = []
    sha256: str = ""
    graphs: bool = False
    """Each row has a `Step`, which says what it waits for."""


class Subagents(Struct, frozen=True):
    count: Length
    turns: Length


class Workload(Struct, frozen=True, kw_only=True):
    seed: int
    vocabulary: Vocabulary
    isl: Length
    osl: Length | None = None
    mixture: list[tuple[float, Length, Length]] = []
    """Weighted pairs of input and output lengths, in place of `isl` and `osl`."""
    template_tokens: int = 0
    entries: int | None = None
    sampling: str = "sequential"
    turns: Length | None = None
    turn_delay_ms: Length | None = None
    system_prompt: str | None = None
    system_tokens: int = 0
    context_tokens: int = 0
    prefix_pool: int = 0
    prefix_tokens: int = 0
    prefix_share: float = 0
    batch_size: int = 1
    images: Images | None = None
    audio: Audio | None = None
    video: Video | None = None
    rankings: Rankings | None = None
    dataset: DatasetInfo | None = None
    cache_bust_at: CacheBust = "none"
    subagents: Subagents | None = None

    @property
    def has_graphs(self) -> bool:
        """Otherwise each session is a chain of turns."""
        return self.dataset.graphs if self.dataset else bool(self.subagents)

    @property
    def multi_turn(self) -> bool:
        if info := self.dataset:
            return info.graphs or (info.requests > info.conversations and not info.pools)
        return bool(self.turns or self.subagents)


class Tool(Struct, frozen=True, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1)]
    parameters: dict[str, Any]
    description: str | None = None
    strict: bool | None = None


class Schema(Struct, frozen=True):
    schema: dict[str, Any]
    name: str = "reply"
    strict: bool | None = None


class Rules(Struct, frozen=True):
    """What a request says of its reply. `tool_choice` is auto, required, none or a tool's name."""

    tools: list[Tool] = []
    tool_choice: str | None = None
    schema: Schema | None = None


class Canaries(Struct, frozen=True):
    """`greedy` sets the temperature to 0. The idle server got `idle_right` of `idle_asked` right before the load."""

    share: float
    limit: int = 32
    greedy: bool = True
    idle_right: int = 0
    idle_asked: int = 0


class Replies(Struct, frozen=True, kw_only=True):
    """A run that has this checks its replies."""

    rules: Rules = Rules()
    result_tokens: Length = Length(100)
    delay_ms: Length = Length(0)
    canaries: Canaries | None = None
    has_target: bool = False
    """A target limits the valid share, in place of `max_error_rate`."""


class Replay(Struct, frozen=True):
    """A trace's own times, counted from `origin_ns`."""

    origin_ns: int
    speedup: float = 1


class Lanes(Struct, frozen=True):
    """The first `count` sessions begin at an instant of their traces, between these shares of their lengths.

    A warm-up with the same lanes sends what those sessions would have left in the server's cache.
    """

    count: int
    earliest: float
    latest: float
    at_once: bool = False
    ahead: int = 0
    """The warm-up also plays this many requests after the instant, and the session goes on after those."""


class Phase(Struct, frozen=True, kw_only=True):
    """Leases count conversations and the ledger counts requests, which is the same unless `multi_turn`."""

    kind: Literal["warmup", "profiling"] = "profiling"
    name: Annotated[str, Meta(pattern=r"^(\w[\w.-]*)?$")] = ""
    concurrency: int | None = None
    rate: float | None = None
    smoothness: float | None = 1
    """The shape of the gamma distribution of gaps: 1 is Poisson, and None is evenly spaced."""
    users: int | None = None
    replay: Replay | None = None
    requests: int | None = None
    """With a timetable this counts only the requests that are due within the duration."""
    duration: float | None = None
    grace: float | None = None
    multi_turn: bool = False
    sessions: int | None = None
    last_turns: int | None = None
    """The last conversation is cut to this, so that the count of requests comes out even."""
    first: int = 0
    """The number, within the workload, of the phase's first conversation."""
    prefill_concurrency: int | None = None
    concurrency_ramp: float = 0
    rate_ramp: float = 0
    cancel_share: float = 0
    cancel_delay: float = 0
    prefill_ramp: float = 0
    rate_series: list[tuple[float, float]] = []
    """Seconds after the ramp, each with the rate then. `rate` is the highest of them."""
    seamless: bool = False
    """It begins when the phase before it has sent its last request, and does not wait for the replies."""
    lanes: Lanes | None = None
    idle_cap: float | None = None
    """When nothing is in flight, waiting sessions skip ahead so that the next request comes within these seconds."""

    @property
    def title(self) -> str:
        return self.name or self.kind

    @property
    def paced(self) -> bool:
        return self.rate is not None or self.replay is not None

    @property
    def conversations(self) -> int | None:
        return self.sessions if self.multi_turn else self.requests

    @property
    def open_ended(self) -> bool:
        """Whether the server's speed decides how many requests there are."""
        return self.duration is not None and (self.multi_turn or not self.paced)


class Export(Struct, frozen=True):
    level: str = "records"
    prefix: Annotated[str, Meta(pattern=r"^\w[\w .+=-]*$")] | None = None
    slice_seconds: float | None = None
    http_trace: bool = False


class Source(Struct, frozen=True):
    """Where samples come from: the first of `urls` that answers. A guess that has nothing is dropped in silence."""

    urls: list[str]
    gpus: bool = False
    guessed: bool = False
    secrets: list[Secret] = []


class Telemetry(Struct, frozen=True):
    sources: list[Source] = []
    formats: list[str] = []


class Ceiling(Struct, frozen=True):
    """At most `share` of the requests may have `tag` above `limit`. With no share, it is their mean that may not."""

    tag: str
    limit: float
    share: float | None


class Plan(Struct, frozen=True, kw_only=True):
    run: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}$")]
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,63}$")]
    endpoint: Endpoint
    workload: Workload
    phases: list[Phase]
    workers: int = 1
    records_managers: Annotated[int, Meta(ge=1, le=MAX_RECORDS_MANAGERS)] = 1
    slos: dict[str, float] = {}
    """The limits that a request must meet to count as goodput."""
    targets: list[str] = []
    max_error_rate: float = DEFAULT_MAX_ERROR_RATE
    """With the targets, it decides the run's outcome."""
    abort_error_rate: float | None = None
    ceilings: list[Ceiling] = []
    """The run is stopped as soon as it can no longer stay under one of them."""
    export: Export = Export()
    telemetry: Telemetry = Telemetry()
    folder: Annotated[str, Meta(pattern=r"^(\w[\w.=+-]*(/\w[\w.=+-]*)*)?$")] = ""
    """Where the results go, within the folder that the services were given."""
    gated: bool = False
    """The first profiling phase waits for an answer on the run's `gate` subject."""
    input_config: dict[str, Any] = {}
    command: str = ""
    server: str = ""
    """What the server's model list calls its owner."""
    notes: list[str] = []
    sweep: str | None = None
    """The id of the sweep or the search that the run is part of."""
    log_format: int = LOG_FORMAT
    submitted: bool = False
    """It came over the bus, so nobody reads the services' logs for it."""
    replies: Replies | None = None
    gpus: float | None = None
    """How many the server has, if the user said so."""
    gpu_hour_cost: float | None = None

    def phase_of_sessions(self, phase: int) -> int:
        """A warm-up of lanes plays the sessions of the phase after it."""
        return phase + (self.phases[phase].kind == "warmup" and bool(self.phases[phase].lanes))

    def request_id_format(self, phase: int) -> str:
        """Filled with a turn and a conversation's index, this is a UUID."""
        return f"{self.run[:8]}-{self.run[8:12]}-4%03x-8{phase:03x}-%012x"
