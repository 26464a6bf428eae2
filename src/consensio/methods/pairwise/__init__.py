"""Bradley-Terry models of pairwise comparisons."""
