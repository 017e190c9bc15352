"""Every metric's title and unit. Tags, titles and units are AIPerf's wherever it has the metric."""

from typing import NamedTuple


class MetricInfo(NamedTuple):
    title: str
    unit: str


PER_REQUEST = {
    "time_to_first_token": MetricInfo("Time to First Token", "ms"),
    "time_to_second_token": MetricInfo("Time to Second Token", "ms"),
    "time_to_first_output_token": MetricInfo("Time to First Output Token", "ms"),
    "request_latency": MetricInfo("Request Latency", "ms"),
    "decode_duration": MetricInfo("Decode Duration", "ms"),
    "inter_token_latency": MetricInfo("Inter Token Latency", "ms"),
    "output_token_throughput_per_user": MetricInfo("Output Token Throughput Per User", "tokens/sec/user"),
    "e2e_output_token_throughput": MetricInfo("E2E Output Token Throughput", "tokens/sec/user"),
    "prefill_throughput_per_user": MetricInfo("Prefill Throughput Per User", "tokens/sec/user"),
    "input_sequence_length": MetricInfo("Input Sequence Length", "tokens"),
    "prompt_token_count": MetricInfo("Prompt Token Count", "tokens"),
    "output_sequence_length": MetricInfo("Output Sequence Length", "tokens"),
    "output_token_count": MetricInfo("Output Token Count", "tokens"),
    "reasoning_token_count": MetricInfo("Reasoning Token Count", "tokens"),
    "osl_mismatch_diff_pct": MetricInfo("OSL Mismatch Diff %", "%"),
    "usage_prompt_tokens": MetricInfo("Usage Prompt Tokens", "tokens"),
    "usage_completion_tokens": MetricInfo("Usage Completion Tokens", "tokens"),
    "usage_total_tokens": MetricInfo("Usage Total Tokens", "tokens"),
    "usage_reasoning_tokens": MetricInfo("Usage Reasoning Tokens", "tokens"),
    "usage_prompt_cache_read_tokens": MetricInfo("Usage Prompt Cache Read Tokens", "tokens"),
    "credit_to_start_latency": MetricInfo("Credit-to-Start Latency", "ms"),
    "effective_latency": MetricInfo("Effective Latency (CO-aware)", "ms"),
    "http_req_blocked": MetricInfo("HTTP Blocked", "ms"),
    "http_req_connecting": MetricInfo("HTTP Connecting", "ms"),
    "http_req_connection_reused": MetricInfo("HTTP Connection Reused", "ratio"),
    "http_req_sending": MetricInfo("HTTP Sending", "ms"),
    "http_req_waiting": MetricInfo("HTTP Waiting (TTFB)", "ms"),
    "http_req_receiving": MetricInfo("HTTP Receiving", "ms"),
    "http_req_duration": MetricInfo("HTTP Duration (excl. conn)", "ms"),
    "http_req_total": MetricInfo("HTTP Total Time", "ms"),
    "http_req_data_sent": MetricInfo("HTTP Data Sent", "KB"),
    "http_req_data_received": MetricInfo("HTTP Data Received", "KB"),
    "http_req_connection_overhead": MetricInfo("HTTP Connection Overhead", "ms"),
    "http_req_chunks_received": MetricInfo("HTTP Chunks Received", "count"),
    "num_images": MetricInfo("Number of Images", "images"),
    "image_throughput": MetricInfo("Image Throughput", "images/sec"),
    "image_latency": MetricInfo("Image Latency", "ms/image"),
    "audio_duration": MetricInfo("Audio Duration", "sec"),
    "rtfx": MetricInfo("Inverse Real-Time Factor (RTFx)", "ratio"),
    "video_inference_time": MetricInfo("Video Inference Time", "ms"),
    "video_peak_memory": MetricInfo("Video Peak Memory", "MB"),
    "spec_decode_acceptance_length": MetricInfo("Acceptance Length", "ratio"),
    "spec_decode_draft_acceptance_rate": MetricInfo("Draft Acceptance Rate", "%"),
    "spec_decode_accepted_per_verified": MetricInfo("Accepted per Verified", "ratio"),
    "spec_decode_steps": MetricInfo("Spec Decode Steps", "count"),
    "spec_decode_accepted_draft_tokens": MetricInfo("Accepted Draft Tokens", "tokens"),
    "spec_decode_draft_tokens": MetricInfo("Draft Tokens", "tokens"),
    "time_to_tool_call": MetricInfo("Time to Tool Call", "ms"),
    "valid_reply": MetricInfo("Valid Reply", "ratio"),
}
LARGER_IS_BETTER = frozenset(
    [
        *(tag for tag, metric in PER_REQUEST.items() if metric.unit == "tokens/sec/user"),
        "achieved_reuse",
        "prefix_cache_hit_rate",
        "usage_prompt_cache_read_tokens",
        "total_usage_prompt_cache_read_tokens",
        "output_tokens_per_dollar",
        "image_throughput",
        "rtfx",
        "valid_reply",
        "valid_reply_rate",
        "spec_decode_acceptance_length",
        "spec_decode_draft_acceptance_rate",
        "spec_decode_accepted_per_verified",
        "spec_decode_token_weighted_acceptance_length",
        "spec_decode_overall_draft_acceptance_rate",
    ]
)
ERROR_ADJUSTED = ("time_to_first_token", "inter_token_latency", "request_latency", "decode_duration")
# The latencies that a request can outlast before it is cut off, and the tag of each with such requests counted.
WITH_CUT_OFF = {
    tag: f"cut_off_{tag}"
    for tag in (
        *ERROR_ADJUSTED,
        "time_to_second_token",
        "time_to_first_output_token",
        "effective_latency",
        "inter_chunk_latency",
        "http_req_waiting",
        "http_req_receiving",
        "http_req_duration",
        "http_req_total",
    )
}

PER_SESSION = {
    "session_duration": MetricInfo("Session Duration", "ms"),
    "session_wait": MetricInfo("Session Wait", "ms"),
}
# The tag of each with the unfinished sessions counted, by the time that they had taken so far.
WITH_UNFINISHED = {tag: f"cut_off_{tag}" for tag in PER_SESSION}

GPU_PLATFORMS = ("nvidia", "amd")
ENERGY = {
    "average_gpu_power": MetricInfo("Average GPU Power", "W"),
    "total_gpu_energy": MetricInfo("Total GPU Energy", "J"),
    "energy_per_output_token": MetricInfo("Energy per Output Token", "mJ/token"),
    "energy_per_total_token": MetricInfo("Energy per Total Token", "mJ/token"),
    "energy_per_request": MetricInfo("Energy per Request", "joules/request"),
    "output_tokens_per_joule": MetricInfo("Output Tokens per Joule", "tokens/J"),
}
# Of the GPUs that the server uses. "Dollar" stands for the currency of the price that was given.
COSTS = {
    "output_tokens_per_second_per_gpu": MetricInfo("Output Tokens per GPU", "tokens/sec"),
    "total_tokens_per_second_per_gpu": MetricInfo("Total Tokens per GPU", "tokens/sec"),
    "output_tokens_per_joule": MetricInfo("Server Output Tokens per Joule", "tokens/J"),
    "output_tokens_per_dollar": MetricInfo("Output Tokens per Dollar", "tokens/$"),
    "cost_per_million_output_tokens": MetricInfo("Cost per Million Output Tokens", "$"),
    "cost_per_million_tokens": MetricInfo("Cost per Million Tokens", "$"),
}

# These describe the conditions of a run, and are not measured by it, so the table of metrics leaves them out.
CONDITIONS = {
    "server_queue_time": MetricInfo("Server Queue Time", "ms"),
    "prefix_cache_hit_rate": MetricInfo("Prefix Cache Hit Rate", "%"),
    "possible_prefix_reuse": MetricInfo("Possible Prefix Reuse", "%"),
    "possible_reuse": MetricInfo("Possible Reuse", "%"),
}

METRICS = {
    **CONDITIONS,
    **{f"{platform}_{tag}": metric for platform in GPU_PLATFORMS for tag, metric in ENERGY.items()},
    **PER_REQUEST,
    **{f"adj_{tag}": MetricInfo(f"{PER_REQUEST[tag].title} (error-adjusted)", "ms") for tag in ERROR_ADJUSTED},
    "error_isl": MetricInfo("Error Input Sequence Length", "tokens"),
    "inter_chunk_latency": MetricInfo("Inter Chunk Latency", "ms"),
    "effective_concurrency": MetricInfo("Effective Concurrency", "requests"),
    "effective_prefill_concurrency": MetricInfo("Effective Prefill Concurrency", "requests"),
    "effective_decode_concurrency": MetricInfo("Effective Decode Concurrency", "requests"),
    "benchmark_duration": MetricInfo("Benchmark Duration", "sec"),
    "request_count": MetricInfo("Request Count", "requests"),
    "error_request_count": MetricInfo("Error Request Count", "requests"),
    "completed_request_count": MetricInfo("Completed Requests (Success + Error)", "requests"),
    "request_error_rate": MetricInfo("Request Error Rate", "%"),
    "checked_reply_count": MetricInfo("Checked Reply Count", "requests"),
    "valid_reply_rate": MetricInfo("Valid Reply Rate", "%"),
    "request_throughput": MetricInfo("Request Throughput", "requests/sec"),
    "input_token_throughput": MetricInfo("Input Token Throughput", "tokens/sec"),
    "output_token_throughput": MetricInfo("Output Token Throughput", "tokens/sec"),
    "total_token_throughput": MetricInfo("Total Token Throughput", "tokens/sec"),
    "good_request_count": MetricInfo("Good Request Count", "requests"),
    "good_request_fraction": MetricInfo("GoodRequestFraction", "ratio"),
    "goodput": MetricInfo("Goodput", "requests/sec"),
    "osl_mismatch_count": MetricInfo("OSL Mismatch Count", "requests"),
    "short_output_count": MetricInfo("Short Output Count", "requests"),
    "early_stop_count": MetricInfo("Early Stop Count", "requests"),
    "total_usage_prompt_cache_read_tokens": MetricInfo("Total Usage Prompt Cache Read Tokens", "tokens"),
    "total_isl": MetricInfo("Total Input Sequence Length", "tokens"),
    "total_osl": MetricInfo("Total Output Sequence Length", "tokens"),
    "total_output_tokens": MetricInfo("Total Output Tokens", "tokens"),
    "total_reasoning_tokens": MetricInfo("Total Reasoning Tokens", "tokens"),
    "total_usage_prompt_tokens": MetricInfo("Total Usage Prompt Tokens", "tokens"),
    "total_usage_completion_tokens": MetricInfo("Total Usage Completion Tokens", "tokens"),
    "total_usage_total_tokens": MetricInfo("Total Usage Total Tokens", "tokens"),
    "total_spec_decode_steps": MetricInfo("Total Spec Decode Steps", "count"),
    "total_accepted_draft_tokens": MetricInfo("Total Accepted Draft Tokens", "tokens"),
    "total_draft_tokens": MetricInfo("Total Draft Tokens", "tokens"),
    "spec_decode_token_weighted_acceptance_length": MetricInfo("Token-Weighted Acceptance Length", "ratio"),
    "spec_decode_overall_draft_acceptance_rate": MetricInfo("Overall Draft Acceptance Rate", "%"),
}
METRICS |= {
    counted: MetricInfo(f"{METRICS[tag].title} (with cut-off requests)", "ms") for tag, counted in WITH_CUT_OFF.items()
}
METRICS |= {
    **PER_SESSION,
    **{
        counted: MetricInfo(f"{PER_SESSION[tag].title} (with unfinished sessions)", "ms")
        for tag, counted in WITH_UNFINISHED.items()
    },
    "finished_session_count": MetricInfo("Finished Session Count", "sessions"),
    "unfinished_session_count": MetricInfo("Unfinished Session Count", "sessions"),
    "achieved_reuse": MetricInfo("Achieved Reuse", "%"),
    **COSTS,
}
