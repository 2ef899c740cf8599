"""The `tuppence` command."""
