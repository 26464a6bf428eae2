"""Draw docs/figures/report.png from a simulated job: python -m benchmarks.screenshot"""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

import consensio
from benchmarks.report import DOCS_DIRECTORY

GRADES = ["low", "normal", "high", "urgent"]
SUBJECTS = [
    ["How do I change my avatar?", "Typo on the pricing page", "Please add a dark theme"],
    ["Invoice shows our old address", "Export to CSV is slow", "Cannot rename a project"],
    ["Charged twice this month", "Half the team cannot log in", "Reports are missing a day"],
    ["Checkout is down for everyone", "We can see another firm's data", "All our files are gone"],
]
GRADE_BY_SUBJECT = {text: GRADES[index] for index, texts in enumerate(SUBJECTS) for text in texts}
UNBIASED_AGENTS = ["amara", "ben", "chloe", "dev", "elif", "farid", "ines", "jun", "kofi", "lena"]
# (bias, noise) of each agent, in grades.
AGENTS = {name: (0, 0.3 + 0.02 * rank) for rank, name in enumerate(UNBIASED_AGENTS)}
AGENTS |= {"gus": (0.9, 0.4), "max": (-0.8, 0.4)}
RANDOM_AGENT = "hal"


def simulate_job(n_tickets=1200):
    rng, rows = np.random.default_rng(7), []
    for number, grade in enumerate(rng.choice(4, n_tickets, p=[0.3, 0.35, 0.23, 0.12])):
        subject = str(rng.choice(SUBJECTS[grade]))
        for agent in rng.choice([*AGENTS, RANDOM_AGENT], rng.integers(3, 6), replace=False):
            perceived = (
                rng.integers(4) if agent == RANDOM_AGENT else grade + rng.normal(*AGENTS[agent])
            )
            label = GRADES[np.clip(round(perceived), 0, 3)]
            rows.append((f"T-{1001 + number}", str(agent), label, subject))
    return pl.DataFrame(rows, ["item", "rater", "label", "subject"], orient="row")


def add_channels(labels):
    """Add a "channel" column. Tickets of a higher grade are more often by phone."""
    rng, channels = np.random.default_rng(1), {}
    for item, subject in labels.select("item", "subject").unique(maintain_order=True).iter_rows():
        is_phone = rng.random() < 0.2 + 0.12 * GRADES.index(GRADE_BY_SUBJECT[subject])
        channels[item] = "phone" if is_phone else str(rng.choice(["chat", "email"]))
    return labels.with_columns(channel=pl.col("item").replace_strict(channels))


def build_gold(labels, item_count):
    """Return the true grades of the first `item_count` tickets, which are in random order."""
    tickets = labels.unique("item", maintain_order=True).head(item_count)
    return tickets.select("item", label=pl.col("subject").replace_strict(GRADE_BY_SUBJECT))


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


@contextmanager
def launch_chromium():
    """Yield a browser. Playwright's default flags disable its background network requests."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        yield browser
        browser.close()


def main():
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        labels, report = Path(directory, "tickets.csv"), Path(directory, "report.html")
        tickets = add_channels(simulate_job())
        tickets.write_csv(labels)
        gold = build_gold(tickets, 240)
        result = consensio.aggregate(labels, order=GRADES, gold=gold, keep=["subject", "channel"])
        result.report(
            report, title="Ticket priorities", by="channel", passing=GRADES[2:], baseline="email"
        )
        page = browser.new_page(viewport={"width": 1120, "height": 800}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        height = page.locator("#confidence").bounding_box()["y"] - 1
        clip = {"x": 0, "y": 0, "width": 1120, "height": height}
        page.screenshot(path=DOCS_DIRECTORY / "figures" / "report.png", full_page=True, clip=clip)


if __name__ == "__main__":
    main()
