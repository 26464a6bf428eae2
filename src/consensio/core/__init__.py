"""Errors, diagnostics, options and parameters. Imports no other layer."""
