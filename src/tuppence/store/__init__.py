"""The journal, the ledger and the database that holds them."""
