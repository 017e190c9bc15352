apiVersion: v2
name: prony
description: Distributed LLM benchmarks, with an operator, stored results and result events
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
