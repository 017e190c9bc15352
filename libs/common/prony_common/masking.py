"""Strikes tokens, keys and passwords out of other people's text and objects.

A secret is known by its name, by its place in a URL or by its shape. Once seen, it is struck wherever else it occurs.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from prony_common.credentials import REDACTED, SHORTEST_SECRET

MAX_DEPTH = 100
_PASSWORD = re.compile(r"passw|passphrase|secret|^(pass|pwd|pw|passcode|(require|db|ssh|user|admin|store|key)pass)$")
_OTHER_SECRET = re.compile(
    r"(token|credentials?|cookies?|sess(ion)?id|(api|access|private|master|license|account|auth|app)keys?)$"
    r"|^(keys?|(master)?auth|authorization|authentication|creds?|signature|sig|jwt|bearer|dsn|sas|pat|sid|otp)$"
    r"|^(session|csrf|xsrf|saml(response|request)?|assertion|verifier|dockerconfigjson|connectionstring)$"
)
_ABOUT_A_SECRET = re.compile(
    r"names?|files?|path|dir|refs?|url|uri|endpoint|type|mode|method|enabled|count|limit|length|size|ttl|timeout"
    r"|seconds|affinity|budget|latency|throughput|usage|ms|header|provider|policy|expiry"
)
_HARMLESS = re.compile(r"(?i)|true|false|yes|no|none|null|nil|on|off|\$\(\w+\)?|\$\{\w+\}?|\*+|" + REDACTED)
_KUBERNETES_FIELDS = {"key", "topologyKey", "matchLabelKeys", "mismatchLabelKeys"}
_REFERENCES = {"secret", "imagePullSecrets", "serviceAccountToken"}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?P<pem>(?s:.*?)(?=-----END|\Z))"
    r"|://(?:[^\s/:@\"']{0,200}:(?!\d+[/?#])(?P<password>(?:(?!://)[^\s\"']){1,300})|(?P<user>[\w%.~+-]{1,300}))@"
    r"|<(?i:\w{0,30}(?:password|secret|token|apikey))>(?P<element>[^<]+)"
    r"|\b(?i:bearer|basic)[ .]+(?![a-z]+\b(?![-_.=+/]))(?P<scheme>[\w.~+/=-]{6,})"
    r"|(?<![\w-])(?:-u|--user)[ =]['\"]?[\w.@-]{1,100}:(?!\d+\b)(?P<login>[^\s'\"]+)"
    r"|\b(?:(?:mysql|mariadb)\w*|sshpass|(?:docker|podman|helm registry) login)\b[^\n]{0,200}? -p ?(?P<short>[^\s'\"]+)"
    r"|\bredis-cli\b[^\n]{0,200}? -a (?P<redis>\S+)"
    r"|\b(?i:password|token|api key)(?: is| was)? ['\"]?(?=[^\s\d]{0,100}\d)(?P<said>[\w.+/=-]{8,})"
    r"|[?&#]code=(?P<code>[^\s&\"']{6,})"
    r"|hooks\.slack\.com/services/(?P<hook>[\w/]+)"
    r"|(?<![\w-])(?P<known>eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*|(?:hf|gh[pousr]|npm)_[A-Za-z0-9]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|(?:sk-|sk_live_|nvapi-|glpat-|github_pat_|xox[abprs]-|AIza|ya29\.)[\w-]{16,})"
)
_PAIR = r"name\\*[\"']?: ?\\*[\"']?(?P<paired>[\w.-]{1,100})\\*[\"']?[,\s]\s{0,100}\\*[\"']?value"
_NAMED = re.compile(
    r"(?<![\w.-])(?:" + _PAIR + r"|(?P<name>[\w.-]{1,100}+))"
    r"(?P<gap>\\*+[\"'\]]{0,2} {0,8}(?:=>?|%3[Dd]|:(?!//))[ \t]{0,80}| +(?!-))"
)
_VALUE = re.compile(
    r"\[?b?(?:(?P<slashes>\\*+)\"(?P<double>(?:[^\\\"\n]|(?!(?P=slashes)\")\\.)*+)|'(?P<single>[^'\n]*+))"
    r"|(?P<bare>(?:(?i:bearer|basic|token|digest) +)?[^\s\"'{\[][^\s\"']*+)"
)
_LINE = re.compile(r"[^\n\"']*")


@lru_cache(4096)
def _secrecy(name: str) -> int:
    """2 for a password, 1 for what is a secret unless it is a small number, 0 for the rest."""
    words = [word.lower() for word in _WORDS.findall(name.rpartition("/")[2])]
    if not words or _ABOUT_A_SECRET.fullmatch(words[-1]) or name == "PWD" or {"public", "eos", "pad"} & {*words}:
        return 0
    if any(map(_PASSWORD.search, words)):
        return 2
    return int(any(map(_OTHER_SECRET.search, [*words, "".join(words[-2:])])))


def is_secret(name: str, value: str) -> bool:
    secrecy = _secrecy(name)
    return bool(secrecy) and not _HARMLESS.fullmatch(value) and (secrecy > 1 or not re.fullmatch(r"[\d.]{1,7}", value))


class Masker:
    """Give it everything once with `learn`, then take what `value` and `text` return."""

    def __init__(self, opaque: Iterable[str] = ()) -> None:
        """What is under an `opaque` key holds no free text, and is left as it is."""
        self._opaque = frozenset(opaque)
        self._known = set[str]()
        self._patterned: dict[str, str] = {}
        self._public = ""
        self._starts: dict[str, list[str]] | None = None

    def hide(self, secret: str) -> str:
        # A short or ordinary word would garble every text that has it.
        for each in {secret, secret.rpartition(" ")[2], unquote(secret), quote(secret, safe="")} - self._known:
            if len(each) >= (12 if each.isalpha() and each.islower() else SHORTEST_SECRET) and REDACTED not in each:
                self._known.add(each)
                self._starts = None
        return REDACTED

    def spare(self, names: Iterable[str]) -> None:
        """A password that is also an object's name would give itself away by being struck from that name."""
        self._public = "\n".join({self._public, *names})
        self._starts = None

    def share(self, other: "Masker") -> None:
        """From now on both know what either has learned."""
        other._known |= self._known
        self._known = other._known
        other._public = self._public
        self._starts = None
        other._starts = None

    def _shaped(self, match: re.Match[str]) -> str:
        group = match.lastgroup or 0
        if match[group] == REDACTED:
            return match[0]
        start, end = (at - match.start() for at in match.span(group))
        return match[0][:start] + self.hide(match[group].strip()) + match[0][end:]

    def _named(self, text: str) -> str:
        parts = []
        done = 0
        at = 0
        while found := _NAMED.search(text, at):
            name = found["paired"] or found["name"]
            gap = found["gap"]
            at = found.end()
            if not _secrecy(name) or (gap.isspace() and not name.startswith("-")):
                continue
            if not (value := _VALUE.match(text, at)):
                continue
            start, end = value.span(value.lastgroup or 0)
            if value["bare"] and name.lower().endswith(("cookie", "authorization")) and ":" in gap:
                end = start + len(_LINE.findall(text[start : start + 16384])[0])
            elif value["bare"]:
                in_query = found.start() > 0 and text[found.start() - 1] in "?&#;"
                end = start + len((re.split("[&;]", value["bare"])[0] if in_query else value["bare"]).rstrip(",;)}\\"))
            is_prose = gap == ": " and _secrecy(name) < 2 and re.match(r"[A-Z]?[a-z]{1,12}:? \S", text[at : at + 20])
            if not is_prose and is_secret(name, text[start:end]):
                parts += [text[done:start], self.hide(text[start:end])]
                done = at = end
        return "".join(parts) + text[done:]

    def _strike_known(self, text: str) -> str:
        """One pass, however many secrets there are."""
        if self._starts is None:
            self._starts = {}
            for secret in sorted(self._known, key=len, reverse=True):
                if secret not in self._public:
                    self._starts.setdefault(secret[:SHORTEST_SECRET], []).append(secret)
        starts = self._starts
        if len(starts) > len(text) // 8:
            starts = {key: starts[key] for at in range(len(text)) if (key := text[at : at + SHORTEST_SECRET]) in starts}
        present = [secret for start, secrets in starts.items() if start in text for secret in secrets]
        for secret in sorted(present, key=len, reverse=True):
            text = text.replace(secret, REDACTED)
        return text

    def _by_pattern(self, text: str, depth: int) -> str:
        if text[:1] in "{[":
            with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
                masked = self._walk(document := msgspec.json.decode(text), "", depth + 1, False, False)
                return text if masked == document else msgspec.json.encode(masked).decode()
        return _SHAPES.sub(self._shaped, self._named(text))

    def _text(self, text: str, depth: int, strike: bool) -> str:
        if (masked := self._patterned.get(text)) is None:
            masked = self._patterned[text] = self._by_pattern(text, depth)
        return self._strike_known(masked) if strike and self._known else masked

    def text(self, text: str) -> str:
        return self._text(text, 0, True)

    def _words(self, words: list[Any], key: str, depth: int, within: bool, strike: bool) -> list[Any]:
        """In a command line, a flag and its value are two items."""
        masked = []
        before = ""
        for word in words:
            name = "password" if before in ("-u", "--user") and re.fullmatch(r"[^\d:]+:.+", str(word)) else before
            named = isinstance(word, str) and not word.startswith("--") and is_secret(name, word)
            masked.append(self.hide(word) if named else self._walk(word, key, depth + 1, within, strike))
            is_name = isinstance(word, str) and re.fullmatch(r"--?[\w.-]+|[\w-]*(?i:authorization|key|token)", word)
            before = word if is_name and (word[0] == "-" or len(words) == 2) else ""
        return masked

    def _walk(self, value: Any, key: str, depth: int, within: bool, strike: bool) -> Any:
        """`within` is whether it lies under a secret's name."""
        if depth > MAX_DEPTH:
            return REDACTED
        if isinstance(value, str):
            if is_secret("key" if within and not _secrecy(key) else key, value):
                self._text(value, depth, False)  # for the secrets inside it
                return self.hide(value)
            return self._text(value, depth, strike)
        if isinstance(value, list):
            return self._words(value, key, depth, within, strike)
        if not isinstance(value, dict):
            return REDACTED if isinstance(value, int) and is_secret(key, str(value)) else value
        within = within or (bool(_secrecy(key)) and key not in _REFERENCES)
        label = value.get("name", value.get("key") if "effect" not in value and "operator" not in value else None)
        is_pair = isinstance(label, str) and "value" in value
        masked = {}
        for name, inner in value.items():
            if (name in self._opaque and key != "annotations" and not within) or (is_pair and name in ("name", "key")):
                masked[name] = inner
            else:
                own = label if is_pair and name == "value" else str(name)
                own = "" if self._opaque and key != "annotations" and name in _KUBERNETES_FIELDS else own
                masked[name] = self._walk(inner, str(own), depth + 1, within, strike)
        return masked

    def learn(self, value: Any) -> None:
        self._walk(value, "", 0, False, False)

    def value(self, value: Any, name: str = "") -> Any:
        """A masked copy of any JSON value."""
        return self._walk(value, name, 0, False, True)


def mask(text: str) -> str:
    masker = Masker()
    masker.learn(text)
    return masker.text(text)
