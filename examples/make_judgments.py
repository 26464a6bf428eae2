"""Write judgments.csv and judgments_gold.csv: a simulated evaluation of two systems.

Three LLM judges grade the answers of systems A and B to the same prompts. No model or person gave
these labels. The judges are lenient, and most of all towards B.
"""

from pathlib import Path

import numpy as np
import polars as pl

PROMPT_COUNT, GOLD_COUNT = 300, 100
PASS_RATES = {"A": 0.55, "B": 0.8}
# The probability that a judge passes a wrong answer, by system.
FALSE_PASS_RATES = {"A": 0.12, "B": 0.25}
FALSE_FAIL_RATES = {"judge-1": 0.03, "judge-2": 0.06, "judge-3": 0.1}
# The probability that all judges pass a wrong answer. Their agreement cannot reveal this error.
SHARED_ERROR_RATE = 0.15
LABELS = ["fail", "pass"]

rng = np.random.default_rng(1)
rows, truths = [], []
for number in range(1, PROMPT_COUNT + 1):
    prompt, difficulty = f"P{number:03}", rng.random()
    for system, pass_rate in PASS_RATES.items():
        is_correct = (difficulty if rng.random() < 0.8 else rng.random()) < pass_rate
        has_shared_error = rng.random() < SHARED_ERROR_RATE
        truths.append((prompt, system, LABELS[is_correct]))
        for judge, false_fail_rate in FALSE_FAIL_RATES.items():
            false_pass_rate = 1 if has_shared_error else FALSE_PASS_RATES[system]
            is_passed = rng.random() < (1 - false_fail_rate if is_correct else false_pass_rate)
            rows.append((prompt, system, judge, LABELS[is_passed]))

output_directory = Path(__file__).parent
judgments = pl.DataFrame(rows, ["prompt", "system", "judge", "label"], orient="row")
judgments.write_csv(output_directory / "judgments.csv")
truth = pl.DataFrame(truths, ["prompt", "system", "label"], orient="row")
sample = np.sort(rng.choice(len(truth), GOLD_COUNT, replace=False))
truth[sample].write_csv(output_directory / "judgments_gold.csv")

if __name__ == "__main__":
    print(
        truth.group_by("system", maintain_order=True).agg(
            pass_rate=pl.col("label").eq("pass").mean()
        )
    )
