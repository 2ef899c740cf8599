"""Requests for approval: listing them, deciding on them, and ending those that time out."""
