"""Routines that several discrete methods share."""
