"""Each cause on a real server, with the change that its advice asks for.

In a load, these words are not Prony's:
  @frontend      sample only the URL that takes the load, not the workers
  @trace=S,O,F   a trace whose rows have S shared and O own blocks of 512 tokens, in F families
  @buffer=S      go through a proxy that holds the reply back for S seconds at a time
  @pause=S       stop the engine for S seconds, again and again
  @cold=S        stop it for S seconds after every 8 ms, during the first two seconds
  @drift=S       the same all the time, for S seconds more with each second
  @starve=S      stop Prony's workers for S seconds, again and again
  @interrupt=S   press Ctrl-C after S seconds
"""

from typing import NamedTuple

from servers.stacks import Stack

HEALTHY = "healthy"


class Remedy(NamedTuple):
    """`advice` is in the finding's next step. Doing it lowers `figure`, or raises one that ends in +."""

    advice: str
    figure: str
    stack: Stack | None = None
    load: str | None = None


class Case(NamedTuple):
    cause: str
    name: str
    stack: Stack
    load: str
    remedy: Remedy | None = None


def dynamo(*workers, frontend=""):
    """A speed of 0.3 gives about 20 ms a token, and spares the CPU."""
    flags = " + ".join(each if "--speedup-ratio" in each else f"--speedup-ratio 0.3 {each}" for each in workers or [""])
    return Stack(f"FRONTEND_FLAGS='{frontend}' {flags}")


def pools(prefill, decode):
    return dynamo(
        *(f"--disaggregation-mode prefill {each}" for each in prefill),
        *(f"--disaggregation-mode decode {each}" for each in decode),
    )


def load(concurrency, isl, osl, count, more=""):
    return f"--concurrency {concurrency} --isl {isl} --osl {osl} --request-count {count} {more}"


def vllm(flags=""):
    return Stack(flags, "vllm")


def ollama(settings=""):
    return Stack(settings, "ollama")


def behind(router, *stacks):
    """The routers add fields to a request that Dynamo would refuse."""
    return Stack("|".join(f"DYN_IGNORE_OPENAI_FE_UNSUPPORTED_FIELDS=1 {each.flags}" for each in stacks), router=router)


LATENCY = "request_latency"
TTFT = "time_to_first_token"
ITL = "inter_token_latency"
ERRORS = "request_error_rate"
PLAIN = dynamo()
FOUR = dynamo("--max-num-seqs 4")
TWO = dynamo("", "")
SLOW, FAST = "--speedup-ratio 0.1", "--speedup-ratio 1"
NO_CACHE = dynamo("--no-enable-prefix-caching")
ONE_SLOW = dynamo("", SLOW)
SMALL_CACHE = "--max-model-len 256 --block-size 32 --num-gpu-blocks-override 9"
IGNORE_EOS = "--extra-inputs ignore_eos:true"
STICKY = "--router-mode kv --router-prefill-load-scale 50"
MIXED = "--concurrency 8 --benchmark-duration 5 --seq-dist"
TIMED = "--concurrency 8 --isl 128 --osl 24 --benchmark-duration"
# Without a shared start, every turn may miss, which looks like a server with no cache.
TURNS = load(3, 700, 8, 36, "--conversation-turn-mean 4 --shared-system-prompt-length 128")
QUICK = "--speedup-ratio 2"
AGENTS = (
    "--concurrency 3 --conversation-num 8 --conversation-turn-mean 5 --subagents-mean 1 --subagent-turns-mean 3 "
    "--isl 500 --osl 8 --shared-system-prompt-length 300 --conversation-turn-delay-mean 50"
)
THINKERS = (
    "--concurrency 8 --conversation-num 8 --conversation-turn-mean 4 --conversation-turn-delay-mean 700 "
    "--isl 400 --osl 8 --shared-system-prompt-length 200 --user-context-prompt-length 600"
)

# The rules were worked out on these.
TUNED = [
    Case(HEALTHY, "idle", PLAIN, load(1, 550, 16, 12)),
    Case(HEALTHY, "idle, frontend only", PLAIN, load(1, 550, 16, 12, "@frontend")),
    Case(HEALTHY, "4 requests/s", PLAIN, "--request-rate 4 --isl 550 --osl 32 --request-count 24 @frontend"),
    Case(HEALTHY, "16 at once", PLAIN, load(16, 256, 48, 64)),
    Case(HEALTHY, "a trace with reuse", PLAIN, "--concurrency 4 --request-count 40 @trace=3,2,3"),
    Case(HEALTHY, "two workers", TWO, load(8, 256, 32, 48)),
    Case(HEALTHY, "two pools", pools([FAST], [FAST]), load(4, 550, 48, 40)),
    Case(
        "queueing",
        "8 of 16",
        dynamo("--max-num-seqs 8"),
        load(16, 128, 32, 48),
        Remedy("--max-num-seqs, now 8", TTFT, PLAIN),
    ),
    Case("queueing", "2 of 16", dynamo("--max-num-seqs 2"), load(16, 128, 12, 32)),
    Case("queueing", "frontend only", dynamo("--max-num-seqs 2"), load(8, 128, 16, 24, "@frontend")),
    Case("queueing", "in the decode pool", pools([""], ["--max-num-seqs 4"]), load(16, 128, 24, 40)),
    Case(
        "kv-cache-full",
        "40 blocks",
        dynamo("--num-gpu-blocks-override 40"),
        load(16, 100, 96, 32),
        Remedy("more memory", LATENCY, PLAIN),
    ),
    Case("kv-cache-full", "20 blocks", dynamo("--num-gpu-blocks-override 20"), load(16, 100, 64, 24)),
    Case("kv-cache-full", "frontend only", dynamo("--num-gpu-blocks-override 20"), load(16, 100, 64, 24, "@frontend")),
    Case(
        "prefill-bound",
        "its pool, 2,000 tokens",
        pools([SLOW], [FAST]),
        load(14, 2000, 16, 28),
        Remedy("Add workers to the prefill pool", TTFT, pools([SLOW, SLOW], [FAST])),
    ),
    Case("prefill-bound", "its pool, frontend only", pools([SLOW], [FAST]), load(6, 4000, 16, 12, "@frontend")),
    Case(
        "prefill-bound",
        "one worker, long prompts",
        PLAIN,
        load(8, 6000, 4, 24),
        Remedy("shorter prompts", TTFT, load=load(8, 1500, 4, 24)),
    ),
    Case(
        "decode-bound",
        "slow steps",
        dynamo("--decode-speedup-ratio 0.15"),
        load(4, 64, 48, 4),
        Remedy("speculative decoding", ITL, dynamo("--decode-speedup-ratio 0.4")),
    ),
    Case("decode-bound", "its pool", pools([FAST], [SLOW]), load(8, 128, 40, 16)),
    Case("prefill-stall", "4,000 tokens", PLAIN, f"{MIXED} '64,64:75;4000,16:25'"),
    Case(
        "prefill-stall",
        "8,000 tokens",
        PLAIN,
        f"{MIXED} '64,64:85;8000,16:15'",
        Remedy(
            "--max-num-batched-tokens, now 8,192", "inter_chunk_latency.max", dynamo("--max-num-batched-tokens 512")
        ),
    ),
    Case(
        "prefix-cache-missed",
        "off, 60% reuse",
        NO_CACHE,
        "--concurrency 4 --request-count 32 @trace=3,2,3",
        Remedy("--enable-prefix-caching", TTFT, PLAIN),
    ),
    Case("prefix-cache-missed", "off, 30% reuse", NO_CACHE, load(4, 1000, 16, 32, "--prefix-reuse 0.3")),
    Case(
        "session-cache-misrouted",
        "turns go to other workers",
        dynamo("", "", "", ""),
        TURNS,
        Remedy("--router-mode kv", "prefix_cache_hit_rate+", dynamo("", "", "", "", frontend="--router-mode kv")),
    ),
    Case(HEALTHY, "agents that keep their cache", dynamo("", "", frontend=STICKY), AGENTS),
    Case("session-cache-misrouted", "agents, round robin", dynamo("", "", "", ""), AGENTS),
    Case(
        "session-cache-evicted",
        "128 blocks",
        dynamo(f"{QUICK} --num-gpu-blocks-override 128"),
        THINKERS,
        Remedy("more memory", "achieved_reuse+", dynamo(QUICK)),
    ),
    Case(
        "prefix-cache",
        "4 prompts",
        PLAIN,
        load(4, 550, 16, 40, "--num-dataset-entries 4"),
        Remedy("Leave out --num-dataset-entries", "prefix_cache_hit_rate", load=load(4, 550, 16, 40)),
    ),
    Case("prefix-cache", "20 prompts", PLAIN, load(4, 550, 16, 40, "--num-dataset-entries 20")),
    Case("slow-replica", "3 times", ONE_SLOW, load(8, 128, 24, 48), Remedy("settings", LATENCY, TWO)),
    Case("slow-replica", "1.5 times", dynamo("", "--speedup-ratio 0.2"), load(8, 128, 24, 48)),
    Case("slow-replica", "frontend only", ONE_SLOW, load(8, 128, 24, 48, "@frontend")),
    Case(
        "uneven-routing",
        "two workers",
        dynamo(*["--max-num-seqs 8"] * 2, frontend=STICKY),
        load(16, 2000, 24, 64, "--prefix-reuse 0.95 --warmup-request-count 1 --warmup-concurrency 1"),
        Remedy(
            "--router-mode least-loaded",
            LATENCY,
            dynamo(*["--max-num-seqs 8"] * 2, frontend="--router-mode least-loaded"),
        ),
    ),
    Case(
        "uneven-routing",
        "three workers",
        dynamo("", "", "", frontend=STICKY),
        load(12, 2000, 24, 64, "--prefix-reuse 0.95 --warmup-request-count 1 --warmup-concurrency 1"),
    ),
    Case(
        "overloaded",
        "a little",
        dynamo("DYN_ENGINE_REQUEST_LIMIT=4 DYN_DYNAMO_REQUEST_QUEUE_LIMIT=2"),
        "--request-rate 12 --isl 64 --osl 24 --request-count 60",
        Remedy(
            "Lower the load",
            ERRORS,
            load="--request-rate 4 --arrival-pattern constant --isl 64 --osl 24 --request-count 16",
        ),
    ),
    Case(
        "overloaded",
        "much",
        dynamo("DYN_ENGINE_REQUEST_LIMIT=4 DYN_DYNAMO_REQUEST_QUEUE_LIMIT=2"),
        "--request-rate 30 --isl 64 --osl 24 --request-count 120",
    ),
    Case(
        "server-errors",
        "a fifth too long",
        dynamo("--max-model-len 1024"),
        "--concurrency 4 --request-count 60 --seq-dist '128,12:80;2000,12:20'",
        Remedy("--max-model-len, now 1,024", ERRORS, PLAIN),
    ),
    Case(
        "server-errors",
        "half too long",
        dynamo("--max-model-len 1024"),
        "--concurrency 4 --request-count 60 --seq-dist '128,12:50;2000,12:50'",
    ),
    Case(
        "stalls",
        "0.8 s",
        PLAIN,
        f"{TIMED} 6 @pause=0.8",
        Remedy("a CPU quota", "request_latency.p99", load=f"{TIMED} 3"),
    ),
    Case("stalls", "2 s", PLAIN, f"{TIMED} 6 @pause=2"),
    Case("buffering-proxy", "80 ms", PLAIN, load(4, 128, 48, 16, "@buffer=0.08")),
    Case(
        "buffering-proxy",
        "400 ms",
        PLAIN,
        load(4, 128, 48, 16, "@buffer=0.4"),
        Remedy("bypass the proxy", TTFT, load=load(4, 128, 48, 16)),
    ),
    Case(
        "short-outputs",
        "a common stop",
        PLAIN,
        load(4, 128, 48, 40, """--extra-inputs '{"stop": ["ing"]}'"""),
        Remedy("Leave the stop strings out", "output_sequence_length+", load=load(4, 128, 48, 12)),
    ),
    Case("short-outputs", "a rarer stop", PLAIN, load(8, 128, 48, 40, """--extra-inputs '{"stop": ["ion"]}'""")),
    Case(
        "cold-start",
        "twice as slow",
        PLAIN,
        f"{TIMED} 7 @cold=0.04",
        Remedy("--warmup-duration", "request_latency.max", load=f"{TIMED} 3 --warmup-duration 3 @cold=0.04"),
    ),
    Case("cold-start", "five times", PLAIN, f"{TIMED} 7 @cold=0.1"),
    Case("drift", "slowly", PLAIN, f"{TIMED} 8 @drift=0.005"),
    Case("drift", "quickly", PLAIN, f"{TIMED} 8 @drift=0.01", Remedy("another tenant", ITL, load=f"{TIMED} 3")),
    Case("client-limited", "0.2 s", PLAIN, "--request-rate 10 --isl 64 --osl 16 --request-count 50 @starve=0.2"),
    Case(
        "client-limited",
        "0.6 s",
        PLAIN,
        "--request-rate 10 --isl 64 --osl 16 --request-count 50 @starve=0.6",
        Remedy(
            "a quieter machine",
            "credit_to_start_latency",
            load="--request-rate 10 --isl 64 --osl 16 --request-count 20",
        ),
    ),
    Case("buffering-proxy", "1 s", PLAIN, load(2, 64, 32, 8, "@buffer=1")),
    Case(
        "uneven-routing",
        "frontend only",
        dynamo("", "", "", frontend=STICKY),
        load(12, 2000, 24, 64, "--prefix-reuse 0.95 --warmup-request-count 1 --warmup-concurrency 1 @frontend"),
    ),
    Case("incomplete", "interrupted", PLAIN, f"{TIMED} 30 @interrupt=3"),
    Case(HEALTHY, "vLLM", vllm(), load(2, 16, 12, 12, "--warmup-request-count 2")),
    Case("prefill-bound", "vLLM", vllm(), load(1, 1200, 2, 3)),
    Case(
        "queueing",
        "vLLM",
        vllm("--max-num-seqs 2"),
        load(8, 16, 12, 24),
        Remedy("--max-num-seqs, it seems to be 2", TTFT, vllm()),
    ),
    Case(
        "kv-cache-full",
        "vLLM",
        vllm(SMALL_CACHE),
        load(6, 16, 60, 12, IGNORE_EOS),
        Remedy("--num-gpu-blocks-override, now 9", LATENCY, vllm()),
    ),
    Case(HEALTHY, "Ollama", ollama(), load(1, 16, 12, 12, "--warmup-request-count 1")),
    Case(
        "queueing",
        "Ollama",
        ollama(),
        load(4, 16, 16, 16, "--warmup-request-count 1"),
        Remedy("OLLAMA_NUM_PARALLEL", TTFT, ollama("OLLAMA_NUM_PARALLEL=4")),
    ),
    Case(
        "input-truncated",
        "64 of 500",
        ollama("OLLAMA_CONTEXT_LENGTH=64"),
        load(1, 500, 4, 4),
        Remedy("OLLAMA_CONTEXT_LENGTH", "input_sequence_length+", ollama()),
    ),
    Case(HEALTHY, "vllm-router", behind("vllm --policy round_robin", PLAIN, PLAIN), load(8, 128, 32, 48)),
    Case(
        "uneven-routing",
        "sglang-router",
        behind("sglang --policy cache_aware", FOUR, FOUR),
        load(12, 600, 24, 48, "--prefix-reuse 0.9"),
        Remedy("--policy round_robin", LATENCY, behind("sglang --policy round_robin", FOUR, FOUR)),
    ),
]

SGLANG = "--engine-type sglang"
STICKIER = "--router-mode kv --router-prefill-load-scale 50 --no-router-track-prefill-tokens"
LIMITED = "DYN_HTTP_OVERLOAD_STATUS_CODE=429 DYN_ENGINE_REQUEST_LIMIT=6 DYN_DYNAMO_REQUEST_QUEUE_LIMIT=2"
LIGHT = "--concurrency 5 --isl 300 --osl 16 --benchmark-duration"
SHARED_PREFIX = "--prefix-reuse 0.9 --warmup-request-count 1 --warmup-concurrency 1"
WARM = "--warmup-request-count 1"

# These were set up after the rules were fixed. One that leads to a change of a rule moves to TUNED.
UNSEEN = [
    Case(HEALTHY, "3 at once, long replies", PLAIN, load(3, 200, 100, 6)),
    Case(HEALTHY, "32 at once", PLAIN, load(32, 100, 64, 96)),
    Case(HEALTHY, "not streamed", PLAIN, load(6, 300, 24, 30, "--no-streaming")),
    Case(HEALTHY, "completions", PLAIN, load(4, 400, 32, 20, "--endpoint-type completions @frontend")),
    Case(HEALTHY, "spread lengths", PLAIN, load(6, 300, 40, 36, "--isl-stddev 100 --osl-stddev 12")),
    Case(
        HEALTHY,
        "turns on one worker",
        PLAIN,
        "--concurrency 4 --conversation-num 8 --conversation-turn-mean 3 --isl 300 --osl 16",
    ),
    Case(
        HEALTHY,
        "three workers, 10 requests/s",
        dynamo("", "", ""),
        "--request-rate 10 --isl 300 --osl 24 --request-count 50",
    ),
    Case(HEALTHY, "the KV router", dynamo("", "", frontend="--router-mode kv"), load(6, 400, 24, 42)),
    Case(HEALTHY, "SGLang's names", dynamo(SGLANG), load(6, 300, 32, 30)),
    Case(HEALTHY, "two prefill workers", pools([FAST, FAST], [""]), load(6, 800, 24, 36, "@frontend")),
    Case("queueing", "6 of 20", dynamo("--max-num-seqs 6"), load(20, 200, 20, 50)),
    Case("queueing", "by rate", dynamo("--max-num-seqs 3"), "--request-rate 10 --isl 100 --osl 24 --request-count 36"),
    Case("queueing", "two workers", dynamo(*["--max-num-seqs 3"] * 2), load(15, 64, 20, 48)),
    Case("queueing", "not streamed", dynamo("--max-num-seqs 3"), load(9, 64, 20, 27, "--no-streaming")),
    Case("queueing", "SGLang's names", dynamo(f"{SGLANG} --max-num-seqs 5"), load(12, 100, 24, 36)),
    Case("kv-cache-full", "30 blocks", dynamo("--num-gpu-blocks-override 30"), load(12, 200, 80, 24)),
    Case("kv-cache-full", "long prompts", dynamo("--num-gpu-blocks-override 64"), load(12, 900, 24, 28)),
    Case(
        "kv-cache-full",
        "two workers, frontend only",
        dynamo(*["--num-gpu-blocks-override 16"] * 2),
        load(20, 150, 48, 40, "@frontend"),
    ),
    Case("prefill-bound", "its pool, 3,000 tokens", pools(["--speedup-ratio 0.15"], [FAST]), load(5, 3000, 24, 15)),
    Case("prefill-bound", "alone, 12,000 tokens", dynamo("--speedup-ratio 0.2"), load(1, 12000, 8, 4)),
    Case(
        "prefill-bound",
        "small chunks",
        dynamo("--max-num-batched-tokens 128"),
        load(2, 2500, 8, 4),
        Remedy("--max-num-batched-tokens, now 128", TTFT, PLAIN),
    ),
    Case("decode-bound", "very slow steps", dynamo("--decode-speedup-ratio 0.1"), load(2, 100, 36, 2)),
    Case(
        "decode-bound",
        "its pool, long replies",
        pools([""], ["--speedup-ratio 0.08"]),
        load(6, 200, 32, 12),
    ),
    Case("prefill-stall", "6,000 tokens", PLAIN, f"{MIXED} '100,80:80;6000,12:20'"),
    Case("prefill-stall", "frontend only", PLAIN, f"{MIXED} '32,48:70;3500,24:30' @frontend"),
    Case("prefix-cache-missed", "off, 80% reuse", NO_CACHE, load(3, 1500, 12, 24, "--prefix-reuse 0.8 @frontend")),
    Case(
        "prefix-cache-missed",
        "off, turns",
        NO_CACHE,
        "--concurrency 2 --conversation-num 5 --conversation-turn-mean 4 --isl 400 --osl 12",
    ),
    Case(
        "prefix-cache-missed",
        "prefixes are evicted",
        dynamo("--num-gpu-blocks-override 64"),
        "--concurrency 1 --request-count 30 @trace=2,1,8",
    ),
    Case("prefix-cache", "8 prompts", PLAIN, load(2, 900, 12, 24, "--num-dataset-entries 8")),
    Case("prefix-cache", "two workers", TWO, load(4, 700, 12, 48, "--num-dataset-entries 5 @frontend")),
    Case("slow-replica", "one of three", dynamo("", "", "--speedup-ratio 0.15"), load(9, 200, 20, 54)),
    Case(
        "slow-replica",
        "by rate",
        dynamo("--speedup-ratio 0.12", ""),
        "--request-rate 8 --isl 100 --osl 24 --request-count 48 @frontend",
    ),
    Case(
        "uneven-routing",
        "a batch of 6",
        dynamo(*["--max-num-seqs 6"] * 2, frontend=STICKIER),
        load(10, 1500, 32, 40, SHARED_PREFIX),
    ),
    Case(
        "uneven-routing",
        "four workers, frontend only",
        dynamo("", "", "", "", frontend=STICKIER),
        load(10, 2400, 16, 70, "--prefix-reuse 0.97 --warmup-request-count 2 --warmup-concurrency 1 @frontend"),
    ),
    Case(
        HEALTHY,
        "the KV router, frontend only",
        dynamo("", "", "", frontend="--router-mode kv"),
        load(12, 300, 24, 72, "@frontend"),
    ),
    Case(
        "overloaded",
        "closed loop",
        dynamo("DYN_ENGINE_REQUEST_LIMIT=8 DYN_DYNAMO_REQUEST_QUEUE_LIMIT=3"),
        load(16, 100, 24, 80),
    ),
    Case(
        "overloaded",
        "frontend only",
        dynamo("DYN_ENGINE_REQUEST_LIMIT=8 DYN_DYNAMO_REQUEST_QUEUE_LIMIT=3"),
        "--request-rate 25 --isl 100 --osl 32 --request-count 90 @frontend",
    ),
    Case(
        "rate-limited",
        "a little",
        dynamo(LIMITED),
        "--request-rate 16 --isl 64 --osl 24 --request-count 70",
        Remedy(
            "lower the load with --request-rate",
            ERRORS,
            load="--request-rate 5 --arrival-pattern constant --isl 64 --osl 24 --request-count 20",
        ),
    ),
    Case("rate-limited", "much", dynamo(LIMITED), "--request-rate 40 --isl 64 --osl 24 --request-count 140"),
    Case(
        "server-errors",
        "a third too long",
        dynamo("--max-model-len 2048"),
        "--concurrency 6 --request-count 54 --seq-dist '200,16:67;3000,16:33'",
    ),
    Case(
        "server-errors",
        "timeouts",
        PLAIN,
        "--concurrency 6 --request-count 30 --seq-dist '64,16:60;64,120:40' --request-timeout-seconds 1.5",
        Remedy(
            "--request-timeout-seconds",
            ERRORS,
            load="--concurrency 6 --request-count 12 --seq-dist '64,16:60;64,120:40' --request-timeout-seconds 10",
        ),
    ),
    Case("stalls", "1.2 s", PLAIN, f"{LIGHT} 6 @pause=1.2"),
    Case("stalls", "two workers, frontend only", TWO, f"{TIMED} 6 @pause=1 @frontend"),
    Case("buffering-proxy", "150 ms", PLAIN, load(6, 200, 64, 18, "@buffer=0.15")),
    Case("buffering-proxy", "1.5 s", PLAIN, load(3, 200, 48, 9, "@buffer=1.5 @frontend")),
    Case(
        "short-outputs", "frontend only", PLAIN, load(4, 64, 80, 24, """--extra-inputs '{"stop": ["er"]}' @frontend""")
    ),
    Case("short-outputs", "two stops", PLAIN, load(6, 200, 64, 36, """--extra-inputs '{"stop": ["ed", "ly"]}'""")),
    Case("cold-start", "three times", PLAIN, f"{LIGHT} 7 @cold=0.06"),
    Case("drift", "5 at once", PLAIN, f"{LIGHT} 8 @drift=0.007"),
    Case("client-limited", "0.4 s", PLAIN, "--request-rate 15 --isl 100 --osl 24 --request-count 60 @starve=0.4"),
    Case("incomplete", "interrupted in a queue", FOUR, f"{TIMED} 30 @interrupt=4"),
    Case(HEALTHY, "vLLM, 4 at once", vllm(), load(4, 24, 8, 16, "--warmup-request-count 4")),
    Case("prefill-bound", "vLLM, 2 at once", vllm(), load(2, 700, 3, 6)),
    Case("queueing", "vLLM, 1 of 5", vllm("--max-num-seqs 1"), load(5, 12, 10, 15)),
    Case("queueing", "Ollama, 2 of 6", ollama("OLLAMA_NUM_PARALLEL=2"), load(6, 12, 16, 24, WARM)),
    Case("input-truncated", "256 of 900", ollama("OLLAMA_CONTEXT_LENGTH=256"), load(1, 900, 4, 4)),
    Case("queueing", "transformers", Stack("", "transformers"), load(3, 12, 8, 12, WARM)),
    Case(HEALTHY, "sglang-router", behind("sglang --policy round_robin", PLAIN, PLAIN), load(6, 200, 24, 42)),
    Case("slow-replica", "vllm-router", behind("vllm --policy round_robin", PLAIN, dynamo(SLOW)), load(8, 100, 24, 56)),
]
