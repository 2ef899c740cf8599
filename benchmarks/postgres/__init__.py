"""How work on one PostgreSQL database grows with the number of processes."""
