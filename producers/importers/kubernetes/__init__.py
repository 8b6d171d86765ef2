"""Kubernetes' pods, nodes and resource claims."""
