"""Time and peak memory: against crowd-kit, by size, by shape, and on a cluster."""
