"""Write tickets.csv: a simulated job in which eight agents grade how urgent support tickets are.

No person gave these labels. tickets_truth.csv holds the grades that they were simulated from.
"""

from pathlib import Path

import numpy as np
import polars as pl

GRADES = np.array(["low", "normal", "high", "urgent"])
# (bias, noise) of each agent, in grades. Gus has a large positive bias; Hal is nearly random.
AGENTS = {
    "amara": (0.0, 0.3),
    "ben": (0.1, 0.4),
    "chloe": (-0.1, 0.35),
    "dev": (0.0, 0.5),
    "elif": (-0.4, 0.45),
    "farid": (0.2, 0.6),
    "gus": (0.9, 0.4),
    "hal": (0.0, 3.0),
}

rng = np.random.default_rng(7)
tickets = [f"T-{number}" for number in range(1001, 1301)]
truth = rng.choice(len(GRADES), len(tickets), p=[0.3, 0.35, 0.23, 0.12])
rows = []
for ticket, grade in zip(tickets, truth, strict=True):
    for agent in rng.choice(list(AGENTS), rng.integers(3, 6), replace=False):
        perceived = np.clip(round(grade + rng.normal(*AGENTS[agent])), 0, len(GRADES) - 1)
        seconds = int(rng.lognormal(1.3 if agent == "hal" else 3.4, 0.4))
        rows.append((ticket, str(agent), str(GRADES[perceived]), seconds))

output_directory = Path(__file__).parent
labels = pl.DataFrame(rows, ["task", "annotator", "rating", "seconds"], orient="row")
labels.write_csv(output_directory / "tickets.csv")
pl.DataFrame({"task": tickets, "truth": GRADES[truth]}).write_csv(
    output_directory / "tickets_truth.csv"
)
