"""The agent loop, structured output and tools."""
