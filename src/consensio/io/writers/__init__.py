"""Atomic writers of result tables."""
