"""What an operator watches: metrics, readiness and the log of requests."""
