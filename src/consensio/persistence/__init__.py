"""The saved model format."""
