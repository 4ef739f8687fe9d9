"""The embedded model, which runs on this machine."""

DEFAULT_MODEL = "local:granite-3.3-2b"
# What `local` means in a memory of format 1.
FORMAT_1_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
