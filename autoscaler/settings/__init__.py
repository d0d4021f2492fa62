"""The settings that may be given by a flag and, in the cluster itself, by a ConfigMap."""
