"""`median_seconds` and the flag `fast`."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import consensio
from consensio.data.column import DictionaryColumn
from consensio.data.table import LabelTable
from consensio.io.platforms.durations import summarize_durations
from tests.io.platforms.builders import build_csv

# (item, rater, seconds). Rater 4 is fast, and the median of the others ignores one long break.
SUBMISSIONS = [
    (item, rater, 4 if rater == 4 else 9000 if item == 0 else 39 + rater)
    for item in range(9)
    for rater in (1, 2, 3, 4)
]
ISO_FORMAT = "%Y-%m-%dT%H:%M:%S.%f"


def get_label(item):
    return ["cat", "dog"][item % 2]


def format_times(item, seconds, time_format):
    started = datetime(2025, 1, 2 + item, 23, 59, 58)
    return [time.strftime(time_format) for time in (started, started + timedelta(seconds=seconds))]


def build_mturk(submissions=SUBMISSIONS):
    rows = [(i, r, f"{i}-{r}", "Approved", s, get_label(i), "yes") for i, r, s in submissions]
    rows += [(20 + i, 1, f"x{i}", "Rejected", 1, "cat", "no") for i in range(20)]
    header = "HITId WorkerId AssignmentId AssignmentStatus WorkTimeInSeconds Answer.pet Answer.ok"
    return build_csv(header, *rows)


def build_toloka():
    names = ("worker_id", "started", "submitted")
    header = "INPUT:text OUTPUT:pet " + " ".join(f"ASSIGNMENT:{name}" for name in names)
    # The first page has 21 tasks, and still counts once.
    rows = [
        (f"{i}-{task}", get_label(i), r, *format_times(i, s, ISO_FORMAT))
        for i, r, s in SUBMISSIONS
        for task in range(1 if i else 21)
    ]
    return build_csv(header, *rows)


def build_appen():
    rows = [
        (f"{i}-{task}", r, *format_times(i, s, "%m/%d/%Y %H:%M:%S"), get_label(i), "")
        for i, r, s in SUBMISSIONS
        for task in range(1 if i else 21)
    ]
    return build_csv("_unit_id _worker_id _started_at _created_at pet pet_gold", *rows)


def build_zooniverse():
    rows = []
    for item, rater, seconds in SUBMISSIONS:
        started, finished = format_times(item, seconds, ISO_FORMAT + "Z")
        tasks = [{"task": "T0", "task_label": "Pet?", "value": get_label(item)}]
        metadata = {"finished_at": finished, "started_at": started}
        rows.append((len(rows), rater, item, metadata, tasks))
    return build_csv("classification_id user_name subject_ids metadata annotations", *rows)


def build_label_studio():
    tasks = [{"id": item, "data": {}, "annotations": [], "drafts": [{}]} for item in range(9)]
    for item, rater, seconds in SUBMISSIONS:
        result = [{"from_name": "pet", "value": {"choices": [get_label(item)]}}]
        annotation = {"completed_by": rater, "lead_time": seconds, "result": result}
        tasks[item]["annotations"].append(annotation)
    return json.dumps(tasks)


def build_label_studio_flat():
    rows = [(i, r, 10 * i + r, s, get_label(i)) for i, r, s in SUBMISSIONS]
    return build_csv("id annotator annotation_id lead_time pet", *rows)


def build_sagemaker():
    loops = [{"humanLoopName": str(item), "humanAnswers": []} for item in range(9)]
    for item, rater, seconds in SUBMISSIONS:
        content = {"pet": {"label": get_label(item)}}
        answer = {"workerId": rater, "timeSpentInSeconds": seconds, "answerContent": content}
        loops[item]["humanAnswers"].append(answer)
    return json.dumps(loops)


def get_durations(data, **options):
    raters = consensio.aggregate(data, method="majority", **options).table("raters")
    assert "is_fast" not in raters
    return raters.select("median_seconds", pl.col("flags").str.contains("fast")).rows()


@pytest.mark.parametrize(
    ("build", "suffix"),
    [
        (build_mturk, "csv"),
        (build_toloka, "csv"),
        (build_appen, "csv"),
        (build_zooniverse, "csv"),
        (build_label_studio_flat, "csv"),
        (build_label_studio, "json"),
        (build_sagemaker, "json"),
    ],
)
def test_exports_give_the_median_of_submissions(write, build, suffix):
    path = write(build(), f"export.{suffix}")
    assert get_durations(path) == [(40, False), (41, False), (42, False), (4, True)]


def test_overlapping_exports_count_a_submission_once(write):
    paths = write(build_mturk(SUBMISSIONS[:12])), write(build_mturk(SUBMISSIONS[:4]), "old.csv")
    assert get_durations([*paths]) == [(40, False), (41, False), (42, False), (4, False)]


@pytest.mark.parametrize("invalid", ["", "soon", 0, -5, "inf", "nan"])
def test_invalid_durations_are_missing(write, invalid):
    path = write(build_mturk([(i, r, invalid if r == 4 else s) for i, r, s in SUBMISSIONS]))
    assert get_durations(path)[2:] == [(42, False), (None, False)]
    path = write(build_mturk([(i, r, invalid) for i, r, _ in SUBMISSIONS]))
    assert "median_seconds" not in consensio.aggregate(path, method="majority").raters


def test_durations_join_the_alternative_annotator_test(write):
    submissions = [(i + 9 * k, r, s) for k in range(5) for i, r, s in SUBMISSIONS]
    path = write(build_mturk(submissions))
    assert get_durations(path, humans=["1", "2"], question="pet") == [(42, False), (4, True)]


def simulate_flags(seed, rater_count, submission_count, rater_std, fast_count=0, short_count=0):
    """Return `is_fast`. The first raters are 10 times faster, or have items that much shorter."""
    rng = np.random.default_rng(seed)
    rater = np.repeat(np.arange(rater_count), submission_count)
    item_count = max(submission_count, len(rater) // 5)
    item = np.concatenate(
        [rng.choice(item_count, submission_count, replace=False) for _ in range(rater_count)]
    )
    logs = rng.normal(0, rater_std, rater_count)[rater] + rng.normal(0, 0.5, item_count)[item]
    logs += rng.normal(0, 0.5, len(rater)) + 3 * (rng.random(len(rater)) < 0.05)
    logs -= np.log(10) * (rater < fast_count + short_count)
    item = np.where(rater < short_count, item_count + item % submission_count, item)
    columns = {"item": item, "rater": rater, "seconds": np.exp(logs)}
    columns = {role: DictionaryColumn(pl.Series(values)) for role, values in columns.items()}
    metadata = summarize_durations(LabelTable(columns, [], [len(rater)])).rater_metadata
    return metadata.sort(pl.col("rater").cast(int))["is_fast"].to_numpy()


@pytest.mark.parametrize("rater_std", [0.3, 0.5, 0.8])
@pytest.mark.parametrize("submission_count", [3, 30])
def test_false_positive_rate_is_under_one_percent(rater_std, submission_count):
    assert simulate_flags(0, 2000, submission_count, rater_std).mean() < 0.01


def test_fast_raters_are_flagged():
    is_fast = simulate_flags(0, 1000, 30, 0.4, fast_count=100)
    assert is_fast[:100].mean() > 0.9
    assert is_fast[100:].mean() < 0.005


def test_raters_of_short_items_are_not_flagged():
    assert not simulate_flags(0, 200, 30, 0.3, short_count=20).any()
