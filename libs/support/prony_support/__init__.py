"""Tools for a support case: preflight, the pod diff and the support bundle."""
