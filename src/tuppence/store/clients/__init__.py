"""Who may use a server, and what a gateway keeps for each of its clients."""
