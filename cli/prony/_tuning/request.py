"""A tuning as it was asked for, checked before anything is started."""

import hashlib
import json
import math
import re
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.json import encode

from prony._tuning.commands import NAME, Command, CommandSecrets, Template, names_in
from prony_analysis.tuning import Candidate, Tuning
from prony_common.errors import UsageError, nearest
from prony_common.masking import mask
from prony_plan.checking import check
from prony_plan.flags import CONFIG_FLAGS, FlagValues
from prony_plan.host import Host
from prony_plan.loader import Benchmark, RawConfig, flag_settings, read_document, split_flags
from prony_plan.search import CheckedSearch
from prony_plan.settings.base import Section
from prony_plan.spellings import Setting
from prony_plan.validation import convert
from prony_plan.values import comma_list, listed, seconds

MAX_SETTINGS = 1000
READY_TIMEOUT_S = 900
SETTLE_S = 15
PORT = "port"
USUAL_PORT = 8000
COMMAND = "prony tune"
GPUS = next(flag for flag in CONFIG_FLAGS if flag.name == "--gpus")
Seconds = Annotated[float, Meta(ge=0, le=1e6)]


class TuneConfig(Section):
    """It is no part of a benchmark's config, so no resource and no submission can have it."""

    serve: str | None = None
    set: str | list[str] = []
    reset: str | list[str] = []
    vary: dict[str, Any] = {}
    gpus: str | float | None = None
    full_grid: bool = False
    ready_timeout: Seconds | None = None
    settle: Seconds = SETTLE_S


def _text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _values(name: str, given: Any) -> list[str]:
    """They stay as they were typed: 0.90 is not made 0.9."""
    try:
        if isinstance(given, str) and given.lstrip().startswith(("[", "{")):
            given = json.loads(given if given.lstrip()[0] == "[" else f"[{given}]")
        elif isinstance(given, str):
            comma_list(given)  # refuses 1,000
            given = [word.strip() for word in given.split(",") if word.strip()]
        values = [_text_of(value) for value in listed(given)]
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"--vary {name}: {error}.", "Write NAME=A,B or NAME=[JSON values].") from None
    if not values or len(set(values)) < len(values) or any("\0" in value for value in values):
        raise UsageError(f"--vary {name} has no values, or has one twice.", f"Write --vary {name}=A,B.")
    return values


def _varied(config: TuneConfig) -> dict[str, list[str]]:
    if not config.vary:
        raise UsageError("There is nothing to tune.", "Add --vary seqs=32,64,128, and {seqs} to the command.")
    for name in config.vary:
        if not re.fullmatch(NAME, name) or name == PORT:
            raise UsageError(f"--vary cannot have the name {name!r}.", "Use letters, digits, _ and -, and not port.")
    varied = {name: _values(name, given) for name, given in config.vary.items()}
    if (count := math.prod(map(len, varied.values()))) > MAX_SETTINGS:
        raise UsageError(f"That makes {count:,} settings, and the limit is {MAX_SETTINGS:,}.", "Give fewer values.")
    return varied


def _gpus(given: str | float | None, values: dict[str, str]) -> float | None:
    """A number, a varied name, or a product such as tp*replicas."""
    if given is None:
        return None
    factors = [word.strip(" {}") for word in str(given).split("*")]
    try:
        count = math.prod(float(values.get(word, word)) for word in factors)
    except ValueError:
        count = 0
    if not 0 < count <= 1e6:
        cause = f"--gpus {given} is neither a number above 0 nor a varied name with such values."
        raise UsageError(cause, "Write it like --gpus 8, --gpus tp or --gpus 'tp*replicas'.")
    return count


def _folders(grid: list[dict[str, str]]) -> list[str]:
    def plain(values: dict[str, str]) -> str:
        return re.sub(r"[^\w.-]", "_", "__".join(map("_".join, values.items())), flags=re.ASCII)[:120]

    names = list(map(plain, grid))
    counts = Counter(name.lower() for name in names)
    return [name if counts[name.lower()] == 1 else f"{name}~{place}" for place, name in enumerate(names, start=1)]


def _input_digest(path: Path) -> list[str]:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise UsageError(f"{path} can be read only once, and each setting needs it.", "Save the input to a file.")
    digests = []
    try:
        for file in filter(Path.is_file, sorted(path.rglob("*")) if path.is_dir() else [path]):
            with file.open("rb") as content:
                digests.append(hashlib.file_digest(content, "sha256").hexdigest())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    return digests


class Request:
    def __init__(self, own: dict[str, Any], flags: FlagValues) -> None:
        """`own` has the values of tuning's flags, by their keys in the config's `tune` section."""
        self._flags, self.launch, self._notes = split_flags(flags)
        self._host = Host()
        self._document = read_document(self.launch.config, self._host) if self.launch.config else None
        self.config = self._take_section(own)
        self.varied = _varied(self.config)
        self.serve = None if self.config.serve is None else Template(self.config.serve, "--serve")
        self.set = [Template(text, "--set") for text in listed(self.config.set)]
        self.reset = [Template(text, "--reset") for text in listed(self.config.reset)]
        given_urls = [each.value for each in self._raw([]).settings if each.path == "endpoint.urls"]
        self._urls = [str(url) for url in listed(given_urls[-1])] if given_urls else []
        self._check_commands()
        self._check_placeholders()
        self.secrets = CommandSecrets()
        self.settings = self._settings()
        self.first = self.search_for(self.settings[0], USUAL_PORT).first
        for secret in self.first.secrets.variables.values():
            self.secrets.hide(secret)
        waiting = self._raw([]).sections("endpoint.wait_for_model_timeout").endpoint
        self.ready_timeout = self.config.ready_timeout or waiting.wait_for_model_timeout or READY_TIMEOUT_S

    def _take_section(self, own: dict[str, Any]) -> TuneConfig:
        """A Kubernetes resource may be someone else's, so it is no source of commands."""
        section = {}
        if isinstance(self._document, dict) and "tune" in self._document:
            section = self._document.pop("tune")
            if not isinstance(section, dict) or {"apiVersion", "spec"} & self._document.keys():
                cause = f"tune in {self.launch.config} must be a mapping, and a resource cannot have it."
                raise UsageError(cause, "Write it as docs/tune.md shows.")
        values = {re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", key): each for key, each in section.items()}
        values |= own

        def name_of(key: str) -> str:
            return f"--{key.replace('_', '-')}" if key in own else f"tune.{key}"

        for key in values.keys() & {"ready_timeout", "settle"}:
            try:
                values[key] = seconds(values[key])
            except ValueError as error:
                raise UsageError(f"{name_of(key)}: {error}.", "Give seconds.") from None
        return convert(values, TuneConfig, name_of)

    def _raw(self, overrides: list[Setting]) -> RawConfig:
        given = [*flag_settings(self._flags), Setting("search.enabled", True, COMMAND), *overrides]
        return RawConfig(self._host, self._document, self.launch.config or "", given)

    @property
    def _starts(self) -> list[Template]:
        return [self.serve] if self.serve else self.set

    @property
    def chooses_port(self) -> bool:
        return bool(self.serve and PORT in self.serve.names)

    def _check_commands(self) -> None:
        if bool(self.serve) == bool(self.set):
            cause = "A tuning needs either --serve, which starts a server, or --set, which changes one."
            raise UsageError(cause, "Give one, such as --serve 'vllm serve M --port {port} --max-num-seqs {seqs}'.")
        if self.set and not self._urls:
            raise UsageError("--set needs the server's address.", "Add --url URL.")
        if self.serve and not self.chooses_port and not self._urls:
            raise UsageError("--serve has no {port}.", "Add it, or give the server's fixed address with --url.")
        if any((PORT in names_in(url)) != self.chooses_port for url in self._urls):
            cause = "--url must have {port} if --serve has it, and only then."
            raise UsageError(cause, "Leave out --url, or write it like http://127.0.0.1:{port}/prefix.")
        if self.serve and self.launch.remote_workers:
            raise UsageError("Other machines' workers cannot reach a server on this one's loopback.", "Use --set.")

    def _check_placeholders(self) -> None:
        for template in (*self._starts, *self.reset):
            known = [] if template in self.reset else [*self.varied, *([PORT] if self.serve else [])]
            if unknown := next((name for name in template.names if name not in known), None):
                fix = f"Add --vary {unknown}=A,B" if known and unknown != PORT else "Write the value itself"
                fix = nearest(unknown, known, f"{fix}, or write {{{{{unknown}}}}} for the braces themselves.")
                raise UsageError(f"{template.flag} has {{{unknown}}}, which has no value there.", fix)
        used = {name for template in self._starts for name in template.names}
        if unused := next((name for name in self.varied if name not in used), None):
            cause = f"{unused} is varied, but {self._starts[0].flag} does not use it."
            raise UsageError(cause, f"Put {{{unused}}} into the command. prony sweep varies the load and the prompts.")

    def commands(self, values: dict[str, str], port: int) -> list[Command]:
        return [template.fill({**values, PORT: str(port)}) for template in self._starts]

    def _settings(self) -> list[Candidate]:
        grid = [dict(zip(self.varied, values, strict=True)) for values in product(*self.varied.values())]
        for template in self.reset:
            self.secrets.shown(template.fill({}))
            template.check_program({}, self.secrets)
        settings = []
        for values, folder in zip(grid, _folders(grid), strict=True):
            command = " && ".join(map(self.secrets.shown, self.commands(values, USUAL_PORT)))
            for template in self._starts:
                template.check_program({**values, PORT: str(USUAL_PORT)}, self.secrets)
            gpus = _gpus(self.config.gpus, values)
            settings.append(Candidate(values=values, folder=folder, command=command, gpus=gpus))
        for name, texts in self.varied.items():
            if any(text in self.secrets.in_commands or mask(text) != text for text in texts):
                cause = f"A value of {name} is a secret, and the results would show it."
                raise UsageError(cause, "Write the secret into the command itself.")
        return settings

    def search_for(self, setting: Candidate, port: int, root: Path | None = None) -> CheckedSearch:
        overrides: dict[str, Any] = {"endpoint.wait_for_model_timeout": 0}  # the tuning has done the waiting
        if self.chooses_port:
            urls = self._urls or ["http://127.0.0.1:{port}"]
            overrides["endpoint.urls"] = [url.replace("{port}", str(port)) for url in urls]
        if setting.gpus:
            overrides[GPUS.path] = setting.gpus
        if root:
            overrides["artifacts.dir"] = str(root / setting.folder)
        names = {"endpoint.urls": "--url", GPUS.path: GPUS.name}
        raw = self._raw([Setting(path, value, names.get(path, COMMAND)) for path, value in overrides.items()])
        checked = check(Benchmark(raw, self.launch, "search", self._flags, self._notes))
        assert isinstance(checked, CheckedSearch)
        return checked

    def _fingerprint(self) -> str:
        """Of all that a measurement depends on. A secret may be changed."""
        run = self.first
        config = run.config
        asked = [
            [(each.command, each.values, each.gpus) for each in self.settings],
            self.config.full_grid,
            run.endpoint,
            [config.dataset, config.random_seed, config.tokenizer, config.slo, config.max_error_rate, config.search],
            [config.subagents, config.scenario, config.replies, run.draft.system_prompt],
            [phase.config for phase in run.phases],
            run.export,
            [each.value for each in run.benchmark.raw.settings if each.path.endswith((".gpus", ".gpu_hour_cost"))],
            _input_digest(Path(config.dataset.path)) if config.dataset.path else [],
        ]
        return hashlib.sha256(encode(asked)).hexdigest()

    def new_tuning(self) -> Tuning:
        name = "-".join(["tune", *self.varied][:4])[:150]
        return Tuning(
            over=self.first.config.search.over,
            targets=[target.text for target in self.search_for(self.settings[0], USUAL_PORT).targets],
            varied=self.varied,
            full_grid=self.config.full_grid,
            folder=str(Path(self.first.config.artifacts.dir or Path("artifacts", name))),
            fingerprint=self._fingerprint(),
            settings=self.settings,
        )
