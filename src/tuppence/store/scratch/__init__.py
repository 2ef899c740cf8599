"""Temporary databases, which keep a batch's rows out of memory."""
