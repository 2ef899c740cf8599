"""The scheduler, and the runner that acts on its decisions."""
