"""Costs of apps that do not use the engine: the tracer, ingest of spans, and export of runs."""
