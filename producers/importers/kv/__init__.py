"""The KV cache events of vLLM and SGLang."""
