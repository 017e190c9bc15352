"""Every metric's title and unit. Tags, titles and units are AIPerf's wherever it has the metric."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    unit: str


PER_REQUEST = {
    "time_to_first_token": Metric("Time to First Token", "ms"),
    "time_to_second_token": Metric("Time to Second Token", "ms"),
    "time_to_first_output_token": Metric("Time to First Output Token", "ms"),
    "request_latency": Metric("Request Latency", "ms"),
    "decode_duration": Metric("Decode Duration", "ms"),
    "inter_token_latency": Metric("Inter Token Latency", "ms"),
    "output_token_throughput_per_user": Metric("Output Token Throughput Per User", "tokens/sec/user"),
    "e2e_output_token_throughput": Metric("E2E Output Token Throughput", "tokens/sec/user"),
    "prefill_throughput_per_user": Metric("Prefill Throughput Per User", "tokens/sec/user"),
    "input_sequence_length": Metric("Input Sequence Length", "tokens"),
    "prompt_token_count": Metric("Prompt Token Count", "tokens"),
    "output_sequence_length": Metric("Output Sequence Length", "tokens"),
    "output_token_count": Metric("Output Token Count", "tokens"),
    "reasoning_token_count": Metric("Reasoning Token Count", "tokens"),
    "osl_mismatch_diff_pct": Metric("OSL Mismatch Diff %", "%"),
    "usage_prompt_tokens": Metric("Usage Prompt Tokens", "tokens"),
    "usage_completion_tokens": Metric("Usage Completion Tokens", "tokens"),
    "usage_total_tokens": Metric("Usage Total Tokens", "tokens"),
    "usage_reasoning_tokens": Metric("Usage Reasoning Tokens", "tokens"),
    "usage_prompt_cache_read_tokens": Metric("Usage Prompt Cache Read Tokens", "tokens"),
    "credit_to_start_latency": Metric("Credit-to-Start Latency", "ms"),
    "effective_latency": Metric("Effective Latency (CO-aware)", "ms"),
    "http_req_blocked": Metric("HTTP Blocked", "ms"),
    "http_req_connecting": Metric("HTTP Connecting", "ms"),
    "http_req_connection_reused": Metric("HTTP Connection Reused", "ratio"),
    "http_req_sending": Metric("HTTP Sending", "ms"),
    "http_req_waiting": Metric("HTTP Waiting (TTFB)", "ms"),
    "http_req_receiving": Metric("HTTP Receiving", "ms"),
    "http_req_duration": Metric("HTTP Duration (excl. conn)", "ms"),
    "http_req_total": Metric("HTTP Total Time", "ms"),
    "http_req_data_sent": Metric("HTTP Data Sent", "KB"),
    "http_req_data_received": Metric("HTTP Data Received", "KB"),
}
LARGER_IS_BETTER = frozenset(tag for tag, metric in PER_REQUEST.items() if metric.unit == "tokens/sec/user")
ERROR_ADJUSTED = ("time_to_first_token", "inter_token_latency", "request_latency", "decode_duration")

GPU_PLATFORMS = ("nvidia", "amd")
ENERGY = {
    "average_gpu_power": Metric("Average GPU Power", "W"),
    "total_gpu_energy": Metric("Total GPU Energy", "J"),
    "energy_per_output_token": Metric("Energy per Output Token", "mJ/token"),
    "energy_per_total_token": Metric("Energy per Total Token", "mJ/token"),
    "energy_per_request": Metric("Energy per Request", "joules/request"),
    "output_tokens_per_joule": Metric("Output Tokens per Joule", "tokens/J"),
}

METRICS = {
    **{f"{platform}_{tag}": metric for platform in GPU_PLATFORMS for tag, metric in ENERGY.items()},
    **PER_REQUEST,
    **{f"adj_{tag}": Metric(f"{PER_REQUEST[tag].title} (error-adjusted)", "ms") for tag in ERROR_ADJUSTED},
    "error_isl": Metric("Error Input Sequence Length", "tokens"),
    "inter_chunk_latency": Metric("Inter Chunk Latency", "ms"),
    "effective_concurrency": Metric("Effective Concurrency", "requests"),
    "effective_prefill_concurrency": Metric("Effective Prefill Concurrency", "requests"),
    "effective_decode_concurrency": Metric("Effective Decode Concurrency", "requests"),
    "benchmark_duration": Metric("Benchmark Duration", "sec"),
    "request_count": Metric("Request Count", "requests"),
    "error_request_count": Metric("Error Request Count", "requests"),
    "completed_request_count": Metric("Completed Requests (Success + Error)", "requests"),
    "request_error_rate": Metric("Request Error Rate", "%"),
    "request_throughput": Metric("Request Throughput", "requests/sec"),
    "input_token_throughput": Metric("Input Token Throughput", "tokens/sec"),
    "output_token_throughput": Metric("Output Token Throughput", "tokens/sec"),
    "total_token_throughput": Metric("Total Token Throughput", "tokens/sec"),
    "good_request_count": Metric("Good Request Count", "requests"),
    "good_request_fraction": Metric("GoodRequestFraction", "ratio"),
    "goodput": Metric("Goodput", "requests/sec"),
    "osl_mismatch_count": Metric("OSL Mismatch Count", "requests"),
    "short_output_count": Metric("Short Output Count", "requests"),
    "total_usage_prompt_cache_read_tokens": Metric("Total Usage Prompt Cache Read Tokens", "tokens"),
    "total_isl": Metric("Total Input Sequence Length", "tokens"),
    "total_osl": Metric("Total Output Sequence Length", "tokens"),
    "total_output_tokens": Metric("Total Output Tokens", "tokens"),
    "total_reasoning_tokens": Metric("Total Reasoning Tokens", "tokens"),
    "total_usage_prompt_tokens": Metric("Total Usage Prompt Tokens", "tokens"),
    "total_usage_completion_tokens": Metric("Total Usage Completion Tokens", "tokens"),
    "total_usage_total_tokens": Metric("Total Usage Total Tokens", "tokens"),
}
