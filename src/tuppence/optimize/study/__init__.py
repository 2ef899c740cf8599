"""`optimize`: replays a workflow on other models, to find the cheapest that keep its quality."""
