"""Write a table of item, rater and label in each platform's tabular export format."""

from datetime import datetime
from pathlib import Path

import polars as pl

ITEM, RATER, LABEL = (pl.col(name).cast(pl.String) for name in ("item", "rater", "label"))
ROW = pl.int_range(pl.len())
TIMESTAMP = pl.lit(datetime(2025, 1, 21, 9)) + pl.duration(seconds=ROW)
NULL = pl.lit(None, pl.String)
IMAGE_URL = "https://example.org/images/" + ITEM + ".jpg"


def write_mturk(labels: pl.DataFrame, directory: Path) -> Path:
    timestamp = TIMESTAMP.dt.to_string("%a %b %d %H:%M:%S PST %Y")
    columns = {
        "HITId": ITEM,
        "HITTypeId": pl.lit("3TYPE0000000000000000000000001"),
        "Title": pl.lit("Say what a picture shows"),
        "Description": pl.lit("Look at one picture, and choose the word that fits it best."),
        "Keywords": pl.lit("image, label"),
        "Reward": pl.lit("$0.05"),
        "CreationTime": pl.lit("Mon Jan 20 08:00:00 PST 2025"),
        "MaxAssignments": 5,
        "RequesterAnnotation": pl.lit("BatchId:1234567;"),
        "AssignmentDurationInSeconds": 3600,
        "AutoApprovalDelayInSeconds": 259200,
        "Expiration": pl.lit("Thu Feb 20 08:00:00 PST 2025"),
        "NumberOfSimilarHITs": NULL,
        "LifetimeInSeconds": NULL,
        "AssignmentId": "3" + ROW.cast(pl.String).str.zfill(29),
        "WorkerId": RATER,
        "AssignmentStatus": pl.lit("Approved"),
        "AcceptTime": timestamp,
        "SubmitTime": timestamp,
        "AutoApprovalTime": timestamp,
        "ApprovalTime": TIMESTAMP.dt.to_string("%F %T UTC"),
        "RejectionTime": NULL,
        "RequesterFeedback": NULL,
        "WorkTimeInSeconds": 5 + ROW % 50,
        **dict.fromkeys(
            ["LifetimeApprovalRate", "Last30DaysApprovalRate", "Last7DaysApprovalRate"],
            pl.lit("100% (40/40)"),
        ),
        "Input.image_url": IMAGE_URL,
        "Answer.category.label": LABEL,
        "Approve": NULL,
        "Reject": NULL,
    }
    path = directory / "Batch_1234567_batch_results.csv"
    labels.select(**columns).write_csv(path, quote_style="always")
    return path


def write_toloka(labels: pl.DataFrame, directory: Path) -> Path:
    page = (ROW.over("rater") // 10).cast(pl.String).str.zfill(10)
    assignment = page + "--" + RATER.rank("dense").cast(pl.String).str.zfill(24)
    columns = {
        "INPUT:image": ITEM,
        "OUTPUT:category": LABEL,
        "GOLDEN:category": NULL,
        "HINT:text": NULL,
        "ASSIGNMENT:link": "https://example.org/task/1234567/" + assignment,
        "ASSIGNMENT:assignment_id": assignment,
        "ASSIGNMENT:worker_id": RATER,
        "ASSIGNMENT:status": pl.lit("APPROVED"),
        "ASSIGNMENT:started": TIMESTAMP.dt.to_string("%FT%T%.3f"),
    }
    path = directory / "assignments_from_pool_1234567.tsv"
    labels.select(**columns).write_csv(path, separator="\t")
    return path


def write_appen(labels: pl.DataFrame, directory: Path) -> Path:
    timestamp = TIMESTAMP.dt.to_string("%-m/%-d/%Y %T")
    columns = {
        "_unit_id": ITEM,
        "_created_at": timestamp,
        "_golden": False,
        "_id": 4_000_000_000 + ROW,
        "_missed": NULL,
        "_started_at": timestamp,
        "_tainted": False,
        "_channel": pl.lit("elite"),
        "_trust": 0.9167,
        "_worker_id": RATER,
        "_country": pl.lit("GBR"),
        "_region": pl.lit("H9"),
        "_city": pl.lit("London"),
        "_ip": "192.0.2." + (RATER.rank("dense") % 256).cast(pl.String),
        "category": LABEL,
        "category_gold": NULL,
        "image_url": IMAGE_URL,
    }
    path = directory / "f1234567.csv"
    labels.select(**columns).write_csv(path)
    return path


def write_zooniverse(labels: pl.DataFrame, directory: Path) -> Path:
    task = pl.struct(task=pl.lit("T0"), task_label=pl.lit("What does it show?"), value=LABEL)
    metadata = pl.struct(
        source=pl.lit("api"),
        started_at=TIMESTAMP.dt.to_string("%FT%T%.3fZ"),
        finished_at=TIMESTAMP.dt.to_string("%FT%T%.3fZ"),
        user_agent=pl.lit("Mozilla/5.0 (X11; Linux x86_64; rv:134.0) Gecko/20100101 Firefox/134.0"),
        user_language=pl.lit("en"),
        subject_selection_state=pl.struct(retired=False, already_seen=False),
    )
    subject = pl.struct(retired=NULL, url=IMAGE_URL).struct.json_encode()
    key = pl.struct(id=ITEM).struct.json_encode().str.strip_prefix('{"id":').str.strip_suffix("}")
    columns = {
        "classification_id": 600_000_000 + ROW,
        "user_name": RATER,
        "user_id": RATER.rank("dense"),
        "user_ip": RATER.rank("dense").cast(pl.String).str.zfill(20),
        "workflow_id": 1234,
        "workflow_name": pl.lit("Pictures"),
        "workflow_version": pl.lit("4.10"),
        "created_at": TIMESTAMP.dt.to_string("%F %T UTC"),
        "gold_standard": NULL,
        "expert": NULL,
        "metadata": metadata.struct.json_encode(),
        "annotations": "[" + task.struct.json_encode() + "]",
        "subject_data": "{" + key + ":" + subject + "}",
        "subject_ids": ITEM,
    }
    path = directory / "pictures-classifications.csv"
    labels.select(**columns).write_csv(path)
    return path


WRITERS = {
    "appen": write_appen,
    "mturk": write_mturk,
    "toloka": write_toloka,
    "zooniverse": write_zooniverse,
}
