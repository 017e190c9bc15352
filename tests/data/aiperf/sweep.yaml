apiVersion: aiperf.nvidia.com/v1alpha1
kind: AIPerfSweep
metadata:
  name: knee
spec:
  sweep:
    type: grid
    parameters:
      phases.profiling.concurrency: [3, 9]
      datasets.chat.prompts.osl.mean: [20, 80]
  multiRun:
    numRuns: 2
  benchmark:
    models: [tiny]
    endpoint:
      urls: [http://llm.example:8000]
    datasets:
      - {name: chat, type: synthetic, prompts: {isl: 100, osl: {mean: 20}}}
    phases:
      - {name: profiling, type: concurrency, concurrency: 3, requests: 50}
