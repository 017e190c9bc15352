"""Words advice in a server's own terms: its flag for a setting, and the setting's present value."""

from functools import cached_property

from prony_analysis.servers import Servers, described_servers, kind_of
from prony_analysis.timeline import Track
from prony_common.servers.kinds import KINDS, Kind
from prony_common.servers.settings import show

GATEWAYS_OWN = ("queue_limit",)
KV_SIZES = ("kv_cache_blocks", "kv_cache_bytes", "memory_share")  # each overrides those after it


class Advice:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    @cached_property
    def kinds(self) -> list[Kind]:
        keys = (str(each.get("kind")) for each in described_servers(self._servers.summary))
        return [*map(kind_of, self._servers.timeline.servers), *(KINDS[key] for key in keys if key in KINDS)]

    def flag(self, setting: str, track: Track | None = None) -> str:
        """A gateway only guesses at its engines' flags, so an engine's own come first."""
        kinds = sorted(self.kinds, key=lambda kind: kind.gateway != (setting in GATEWAYS_OWN))
        if track:
            kinds.insert(0, kind_of(track))
        return next((kind.flags[setting] for kind in kinds if setting in kind.flags), "")

    def hint(self, setting: str, track: Track | None = None, seen: str = "") -> str:
        """Such as " (--max-num-seqs, now 8)". `seen` stands in for a value that the server does not tell."""
        value = self._servers.setting(setting, track)
        unit = " tokens" if setting.endswith("_tokens") else ""
        parts = [self.flag(setting, track), seen if value is None else f"now {show(value)}{unit}"]
        return f" ({', '.join(filter(None, parts))})" if any(parts) else ""

    def more_kv_cache(self, track: Track | None = None) -> str:
        in_force = next((name for name in KV_SIZES if self._servers.setting(name, track)), None)
        flags = (self.flag(name, track) for name in ("memory_share", "kv_cache_blocks", "kv_cache_tokens"))
        parts = [self.hint(in_force, track).strip(" ()") if in_force else " or ".join(filter(None, flags))]
        if tokens := self._servers.setting("kv_cache_tokens", track):
            parts.append(f"it holds {show(tokens)} tokens")
        how = "; ".join(filter(None, parts))
        return "Give the KV cache more memory" + (f" ({how})" if how else "")
