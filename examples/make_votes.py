"""Write votes.csv: simulated side-by-side votes on the answers of six models.

No model or person gave these votes. Raters prefer long answers and the left side. One rater votes
at random, and another almost always votes left.
"""

from pathlib import Path

import numpy as np
import polars as pl

SCORES = {"alder": 1.0, "birch": 0.6, "cedar": 0.1, "elm": -0.1, "fir": -0.6, "hazel": -1.0}
MEAN_LENGTHS = {"alder": 200, "birch": 200, "cedar": 200, "elm": 400, "fir": 200, "hazel": 200}
LENGTH_SLOPE, POSITION_BIAS, TIE_WEIGHT = 0.004, 0.2, 0.3
PROMPT_COUNT, RATER_COUNT, RATERS_PER_PROMPT = 200, 10, 3
VERDICTS = ["left", "right", "tie"]
FIXED_RATES = {"r09": [0.45, 0.45, 0.1], "r10": [0.95, 0.05, 0.0]}

rng = np.random.default_rng(0)
rows = []
for number in range(1, PROMPT_COUNT + 1):
    pair = rng.choice([*SCORES], 2, replace=False).tolist()
    lengths = {model: round(MEAN_LENGTHS[model] * rng.lognormal(0, 0.3)) for model in pair}
    for index in rng.choice(RATER_COUNT, RATERS_PER_PROMPT, replace=False):
        rater = f"r{index + 1:02}"
        for left, right in pair, pair[::-1]:
            length_effect = LENGTH_SLOPE * (lengths[left] - lengths[right])
            logit = SCORES[left] - SCORES[right] + length_effect + POSITION_BIAS
            weights = np.array([np.exp(logit / 2), np.exp(-logit / 2), TIE_WEIGHT])
            winner = str(rng.choice(VERDICTS, p=FIXED_RATES.get(rater, weights / weights.sum())))
            rows.append(
                (f"P{number:03}", rater, left, right, winner, lengths[left], lengths[right])
            )

columns = ["prompt", "rater", "left", "right", "winner", "length_left", "length_right"]
pl.DataFrame(rows, columns, orient="row").write_csv(Path(__file__).parent / "votes.csv")
