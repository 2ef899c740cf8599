"""Erasing all that is stored for one customer, who is known by an attribute."""
