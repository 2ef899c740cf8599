"""Finding the cheapest models that keep the quality."""
