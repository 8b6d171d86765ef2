"""Follows the KV cache events that vLLM and SGLang publish."""
