"""Inter-rater agreement statistics, which use no model of the truth."""
