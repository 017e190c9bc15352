apiVersion: aiperf.nvidia.com/v1alpha1
kind: AIPerfJob
metadata:
  name: nightly
spec:
  benchmark:
    models: [tiny]
    endpoint:
      urls: [http://llm.example:8000]
      streaming: true
    datasets:
      - name: main
        type: synthetic
        prompts:
          isl: {mean: 300, stddev: 20}
          osl: 40
    phases:
      - {name: warmup, type: concurrency, concurrency: 2, requests: 6}
      - {name: profiling, type: poisson, rate: 12, duration: 45}
