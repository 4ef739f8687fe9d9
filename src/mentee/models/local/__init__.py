"""The embedded model, which runs on this machine."""

DEFAULT_MODEL = "local:granite-3.3-2b"
