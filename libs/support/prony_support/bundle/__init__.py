"""The support bundle: collected from a cluster, masked, summarised and packed."""
