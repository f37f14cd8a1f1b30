"""A KV-cache store for LLM serving, with Mooncake's Python API. See `mooncake.store`."""
