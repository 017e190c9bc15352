description: Prony's platform, and the benchmarks of one namespace
components:
  - {name: platform, selector: app.kubernetes.io/name=prony}
  - {name: benchmarks, namespace: ., selector: app.kubernetes.io/name=prony-benchmark}
queries:
  reconciles: sum by (handler, outcome) (increase(prony_operator_handler_total[1h]))
  benchmark_requests: prony_benchmark_requests_total
  benchmark_latency: prony_benchmark_request_latency_seconds
