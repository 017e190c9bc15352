"""Rules for a prefix cache that serves more, or less, than the workload allows."""

from itertools import pairwise

from prony_analysis.targets import Metric
from prony_common.findings import Finding
from prony_diagnosis.evidence import INPUT, SENT_INPUT, Evidence, finding

MATERIAL_SHARE = 0.2
MISSED_SHARE = 0.75
FEWEST_TOKENS = 128  # caches keep whole blocks, and a block may be this long
BLOCK_TOKENS = 16  # the possible share counts whole blocks of about this size
FEWEST_REQUESTS = 8


def _cached_share(evidence: Evidence) -> tuple[float, str, bool] | None:
    """The share of input tokens that came from the cache, the source of that figure, and whether it is reliable."""
    servers = evidence.servers
    if reported := servers.reported_cache_share():
        return reported, "The replies' usage shows", True
    if (counted := servers.counted_cache_share()) is not None:
        return counted, "The server's counters show", True
    if evidence.servers.setting("prefix_caching") is False:
        return 0, "The server's settings show", True
    rates = [evidence.timeline.around(track, "cache_hit_rate") for track in servers.doing("prefill")]
    if final_rates := [values[-1] for values in rates if len(values) and values[-1] >= values[0]]:
        return min(1, max(final_rates)), "The server's hit rate, which may include earlier traffic, shows", False
    # Some gateways write 0 whatever the engine did.
    return None if reported is None else (0, "The replies' usage shows", False)


def _possible_share(evidence: Evidence) -> float | None:
    """Of all turns. A later turn repeats the input of the one before it."""
    summary = evidence.run.summary
    if "by_agent" in summary:  # less the answers, which some servers do not keep
        answers = evidence.figure("total_output_tokens") / max(1, evidence.figure("total_isl"))
        return max(0, evidence.figure("possible_reuse") / 100 - answers)
    stored = Metric("possible_prefix_reuse").of(summary)
    turns = [
        (Metric("request_count").of(turn) or 0, Metric(INPUT).of(turn) or 0) for turn in summary.get("by_turn", [])
    ]
    total = sum(count * tokens for count, tokens in turns)
    if not total:
        return None if stored is None else stored / 100
    # A turn that is no longer than the one before it does not carry its history.
    history = sum(count * earlier for (_, earlier), (count, tokens) in pairwise(turns) if tokens > earlier)
    return float(((stored or 0) / 100 * turns[0][0] * turns[0][1] + history) / total)


def _template_share(evidence: Evidence) -> float:
    """The chat template is the same in every request, and is cached in real traffic too."""
    return max(0, 1 - (evidence.figure(SENT_INPUT) or evidence.figure(INPUT)) / evidence.figure(INPUT))


def prefix_cache(evidence: Evidence) -> Finding | None:
    cached = _cached_share(evidence)
    if not cached or not evidence.figure(INPUT) or evidence.has_sessions:
        return None
    share, source, firm = cached
    possible = _possible_share(evidence)
    rounding = BLOCK_TOKENS / evidence.figure(INPUT) if possible else 0
    if share - _template_share(evidence) - (possible or 0) - rounding < MATERIAL_SHARE:
        return None
    text = f"{source} that {share:.0%} of the input tokens were served from the cache, and not prefilled."
    step = "Leave out --num-dataset-entries and --random-seed, or add --reset-kv-cache."
    if evidence.has_input_file:
        step = "Send each row of the file only once, and add --reset-kv-cache if the server has seen it before."
        if possible is None and share <= 0.9:
            return None  # a trace may well share that much
    if possible is not None:
        text += f" The workload itself shares {possible:.0%}, so the server had seen these prompts before."
    title = "Prefix-cache hits inflate the result"
    return finding("prefix-cache", title, text, step, rank=(0.45, 0.58), strength=share, firm=firm)


def _how_to_get_hits(evidence: Evidence, share: float) -> str:
    advice = evidence.advice
    servers = evidence.servers
    replicas = max(len(servers.doing("prefill")), len(servers.doing("prefill", servers.routed)))
    has_several = replicas > 1 or "by_url" in evidence.run.summary
    turn_on = f"Turn on prefix caching{advice.hint('prefix_caching')}."
    route = f"requests that share a prefix to the same replica{advice.hint('cache_routing')}."
    is_on = servers.setting("prefix_caching")
    if is_on is False:
        return turn_on
    if is_on is None and share < 0.01:  # a round robin can send every turn to a replica that lacks it
        return f"{turn_on} If it is on, route {route}" if has_several else turn_on
    if has_several:
        return f"Route {route}"
    return f"{advice.more_kv_cache()}, so that it keeps prefixes longer. Behind a load balancer, route by prefix."


def prefix_cache_missed(evidence: Evidence) -> Finding | None:
    cached = _cached_share(evidence)
    possible = _possible_share(evidence)
    if not cached or not possible or not evidence.figure(INPUT):
        return None
    share, source, firm = cached
    possible *= 1 - _template_share(evidence)
    # The requests of the first wave are prefilled side by side, so they may all miss.
    requests = evidence.figure("request_count")
    reachable = possible * max(0.5, 1 - evidence.figure("effective_concurrency", "p50") / max(1, requests))
    if requests < FEWEST_REQUESTS or possible * evidence.figure(INPUT) < FEWEST_TOKENS:
        return None
    reachable = max(reachable / 2, reachable - FEWEST_TOKENS / evidence.figure(INPUT))
    if possible - share < MATERIAL_SHARE or share > MISSED_SHARE * reachable:
        return None
    return finding(
        "prefix-cache-missed",
        "The prefix cache misses what the workload shares",
        f"The workload shares {possible:.0%} of its input tokens with earlier requests. {source} that {share:.0%} "
        "were served from the cache.",
        _how_to_get_hits(evidence, share),
        rank=(0.74, 0.77),
        strength=possible - share,
        firm=firm,
    )


RULES = (prefix_cache, prefix_cache_missed)
