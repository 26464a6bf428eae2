"""The default method, and its component models."""
