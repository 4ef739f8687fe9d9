"""The commands under `mentee memory`."""
