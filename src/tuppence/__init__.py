"""Durable multi-agent LLM workflows that know what they cost."""
