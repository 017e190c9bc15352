"""Diagnosis of a cluster, beyond the rules that the operator shares: preflight, diff and the support bundle."""
