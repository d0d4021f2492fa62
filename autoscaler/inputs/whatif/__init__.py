"""Changes a snapshot as the manifests in the files would change the cluster. Start at `expansion.py`."""
