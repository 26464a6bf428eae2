"""Routines that several continuous methods share."""
