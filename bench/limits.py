"""Measures Prony alone at larger sizes: ten times the requests, a million requests, 10,000 streams, and TLS."""

from compare import PRONY, measure, medians, shown

for scenario in ("medium", "heavy"):
    cost = [measure(PRONY, scenario, "--scale", scale)["cpu_us_per_token"] for scale in ("1", "10")]
    print(f"{scenario}: {shown(cost[0])} µs of CPU a token, and {shown(cost[1])} at ten times the requests")

small, large = (measure(PRONY, "flood", "--scale", scale) for scale in ("10", "100"))
growth = (large["peak_without_bus_mb"] - small["peak_without_bus_mb"]) * 2**20 / (large["served"] - small["served"])
print(f"flood: {large['reported']:,.0f} requests at {shown(large['requests_per_s'])} a second;", end=" ")
print(f"{shown(growth)} bytes of memory for each more; done {shown(large['finish_s'])} s after the last reply")

for title, report in (
    ("wide", measure(PRONY, "wide")),
    ("medium over TLS", medians([measure(PRONY, "medium", "--tls") for _ in range(3)])),
):
    figures = ("most_streams", "cpu_us_per_token", "peak_mb", "ttft_p50_err_ms", "ttft_p99_err_ms", "doubtful_share")
    print(f"{title}: {report['verdict']};", ", ".join(f"{name} {shown(report[name])}" for name in figures))
