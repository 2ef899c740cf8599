"""Runs on many machines: Temporal places them and moves them, and PostgreSQL holds their journal."""
