"""Words advice in a server's own terms: its flag for a setting, and the setting's present value."""

from functools import cached_property

from prony_analysis.servers import Servers, described_servers, kind_of
from prony_analysis.timeline import Track
from prony_common.servers.kinds import KINDS, UNKNOWN, Kind
from prony_common.servers.settings import Settings, Value, show


class Advice:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._described = described_servers(servers.summary)

    @cached_property
    def kinds(self) -> list[Kind]:
        """Engines come first, since a gateway only guesses at its engines' flags."""
        named = [KINDS[key] for each in self._described if (key := str(each.get("kind"))) in KINDS]
        return sorted([*map(kind_of, self._servers.timeline.servers), *named], key=lambda kind: kind.gateway)

    def _settings_of(self, track: Track | None) -> list[Settings]:
        """A frontend gives one worker's settings as if all had them, which two pools rarely do."""
        own = [each for each in self._described if track and each["url"] == track.source]
        gateways = [each for each in self._described if KINDS.get(str(each.get("kind")), UNKNOWN).gateway]
        if self._servers.disaggregated:
            return own
        return own + (gateways if track else self._described)

    def value(self, setting: str, track: Track | None = None) -> Value | None:
        return next((each[setting] for each in self._settings_of(track) if setting in each), None)

    def amount(self, setting: str, track: Track | None = None) -> float | None:
        value = self.value(setting, track)
        return None if isinstance(value, str) else value

    def flag(self, setting: str, track: Track | None = None) -> str:
        kinds = [kind_of(track), *self.kinds] if track else self.kinds
        return next((kind.flags[setting] for kind in kinds if setting in kind.flags), "")

    def hint(self, setting: str, track: Track | None = None, seen: str = "") -> str:
        """Such as " (--max-num-seqs, now 8)". `seen` stands in for a value that the server does not tell."""
        value = self.value(setting, track)
        unit = " tokens" if setting.endswith("_tokens") else ""
        parts = [self.flag(setting, track), seen if value is None else f"now {show(value)}{unit}"]
        return f" ({', '.join(filter(None, parts))})" if any(parts) else ""

    def more_kv_cache(self, track: Track | None = None) -> str:
        hints = (self.hint(setting, track).strip(" ()") for setting in ("memory_share", "kv_cache_tokens"))
        ways = "; or ".join(filter(None, hints))
        return "Give the KV cache more memory" + (f" ({ways})" if ways else "")
