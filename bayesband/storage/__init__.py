"""The durable store: an append-only log in SQLite, and snapshots that spare replaying it."""
