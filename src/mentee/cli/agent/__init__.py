"""The commands under `mentee agent`."""
