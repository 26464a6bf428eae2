"""Write batch_1.csv, batch_2.csv, batch_gold.csv and review_filled.csv: a job on Mechanical Turk.

The job is simulated: workers judge the sentiment of product reviews. No person gave these labels
or decisions or wrote these reviews, and only the columns follow the platform's batch results.
"""

from pathlib import Path

import numpy as np
import polars as pl

import consensio

PHRASES = {
    "negative": ["broke within a week", "is not worth the money", "never worked"],
    "neutral": ["is as described", "arrived on Tuesday", "does the job, no more"],
    "positive": ["is a joy to use", "beat my hopes", "still works like new"],
}
CLASSES = list(PHRASES)
PRODUCTS = ["kettle", "lamp", "backpack", "keyboard", "tent", "blender"]
# The probability that a worker gives the true class and does not guess. W07 always guesses.
SKILL = dict(
    zip(
        (f"W{number:02}" for number in range(1, 14)),
        [0.9, 0.8, 0.75, 0.85, 0.7, 0.8, 0.0, 0.9, 0.65, 0.75, 0.8, 0.7, 0.8],
        strict=True,
    )
)

rng = np.random.default_rng(3)
output_directory = Path(__file__).parent


def write_batch(name, reviews, workers):
    """Write the batch file `name`, and return its true labels."""
    rows, truths = [], rng.choice(CLASSES, len(reviews))
    for review, truth in zip(reviews, truths, strict=True):
        text = f"The {rng.choice(PRODUCTS)} {rng.choice(PHRASES[truth])}."
        for worker in rng.choice(workers, 3, replace=False):
            answer = truth if rng.random() < SKILL[worker] else rng.choice(CLASSES)
            assignment = f"H{review}", f"A{review}{worker}", str(worker), "Submitted"
            rows.append((*assignment, text, str(answer)))
    columns = ["HITId", "AssignmentId", "WorkerId", "AssignmentStatus"]
    batch = pl.DataFrame(rows, [*columns, "Input.text", "Answer.sentiment"], orient="row")
    batch.write_csv(output_directory / name)
    return pl.DataFrame({"item": [f"H{review}" for review in reviews], "label": truths})


truth = write_batch("batch_1.csv", range(1001, 1241), list(SKILL)[:12])
truth.head(30).write_csv(output_directory / "batch_gold.csv")
write_batch("batch_2.csv", range(2001, 2021), [worker for worker in SKILL if worker != "W07"])

# The queue of the tutorial's `consensio review`, with the true label as each decision.
result = consensio.aggregate(
    output_directory / "batch_1.csv",
    gold=output_directory / "batch_gold.csv",
    exclude_rater="W07",
    keep="text",
)
queue = result.review(budget=60).with_columns(decision=pl.col("item").replace_strict(*truth))
queue.write_csv(output_directory / "review_filled.csv")
