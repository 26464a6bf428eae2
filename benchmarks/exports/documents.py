"""Write a table of item, rater and label in each platform's JSON export format."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

QUESTION = "sentiment"
TIME = "2025-03-04T10:15:30.123456Z"


def write_label_studio(labels: pl.DataFrame, directory: Path) -> Path:
    def build_annotation(item: Any, number: int, rater: Any, label: Any) -> dict[str, Any]:
        kind, value = _build_label_studio_value(label)
        result = {"id": f"r{number}", "from_name": QUESTION, "to_name": "text", "type": kind}
        return {
            "id": number,
            "completed_by": rater,
            "result": [result | {"value": value, "origin": "manual"}],
            "was_cancelled": False,
            "ground_truth": False,
            "created_at": TIME,
            "updated_at": TIME,
            "lead_time": 4.25,
            "task": item,
        }

    tasks = [
        {
            "id": item,
            "annotations": [build_annotation(item, *vote) for vote in votes],
            "drafts": [],
            "predictions": [],
            "data": {"text": _build_text(item)},
            "created_at": TIME,
            "project": 1,
        }
        for item, votes in _group_by_item(labels)
    ]
    return _write_json(tasks, directory / "label-studio.json")


def write_label_studio_min(labels: pl.DataFrame, directory: Path) -> Path:
    return _write_json(list(_iter_label_studio_rows(labels)), directory / "label-studio-min.json")


def write_label_studio_csv(labels: pl.DataFrame, directory: Path) -> Path:
    rows = [
        row | {QUESTION: json.dumps(row[QUESTION])} if isinstance(row[QUESTION], list) else row
        for row in _iter_label_studio_rows(labels)
    ]
    pl.DataFrame(rows).write_csv(path := directory / "label-studio.csv")
    return path


def write_prodigy(labels: pl.DataFrame, directory: Path) -> Path:
    options = [{"id": label, "text": str(label)} for label in labels["label"].unique().sort()[:5]]
    lines = (
        {
            "text": _build_text(item),
            "_input_hash": item,
            "_task_hash": -votes[0][0],
            "options": options,
            "_view_id": "choice",
            "config": {"choice_style": "single"},
            "accept": [label],
            "answer": "accept",
            "_timestamp": 1_741_000_000 + number,
            "_annotator_id": rater,
            "_session_id": rater,
        }
        for item, votes in _group_by_item(labels)
        for number, rater, label in votes
    )
    return _write_json_lines(lines, directory / "prodigy.jsonl")


def write_argilla(labels: pl.DataFrame, directory: Path) -> Path:
    records = [
        {
            "id": item,
            "fields": {"text": _build_text(item)},
            "metadata": {},
            "suggestions": {},
            "responses": {
                QUESTION: [{"value": label, "user_id": rater} for _, rater, label in votes]
            },
            "vectors": {},
            "status": "completed",
            "_server_id": f"{votes[0][0]:032x}",
        }
        for item, votes in _group_by_item(labels)
    ]
    return _write_json(records, directory / "argilla.json")


def write_argilla_lines(labels: pl.DataFrame, directory: Path) -> Path:
    return _write_json_lines(_iter_argilla_rows(labels), directory / "argilla.jsonl")


def write_argilla_parquet(labels: pl.DataFrame, directory: Path) -> Path:
    pl.DataFrame(list(_iter_argilla_rows(labels))).write_parquet(
        path := directory / "argilla.parquet"
    )
    return path


def write_sagemaker(labels: pl.DataFrame, directory: Path) -> Path:
    job = directory / "sagemaker-job"
    for item, votes in _group_by_item(labels):
        answers = [
            {
                "acceptanceTime": TIME,
                "answerContent": {"crowd-classifier": {"label": label}},
                "submissionTime": TIME,
                "timeSpentInSeconds": 4.25,
                "workerId": rater,
            }
            for _, rater, label in votes
        ]
        item_directory = job / "annotations" / "worker-response" / "iteration-1" / str(item)
        item_directory.mkdir(parents=True)
        _write_json({"answers": answers}, item_directory / "2025-03-04_10-15-30.json")
    return job


def write_sagemaker_request(labels: pl.DataFrame, directory: Path) -> Path:
    def serialize_content(label: Any) -> dict[str, str]:
        return {"content": json.dumps({"crowd-classifier": {"label": label}})}

    requests = [
        {
            "datasetObjectId": item,
            "dataObject": {"content": _build_text(item)},
            "annotations": [
                {"workerId": rater, "annotationData": serialize_content(label)}
                for _, rater, label in votes
            ],
        }
        for item, votes in _group_by_item(labels)
    ]
    return _write_json(requests, directory / "sagemaker-request.json")


def _group_by_item(labels: pl.DataFrame) -> Iterable[tuple[Any, list[tuple[int, Any, Any]]]]:
    """Return each item with the (number, rater, label) of its votes."""
    numbered = labels.select("item", "rater", "label").with_row_index(offset=1)
    return numbered.rows_by_key("item").items()


def _build_text(item: Any) -> str:
    return f"Review {item}: it came on time, and works as the shop said it would."


def _build_label_studio_value(label: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(label, str):
        return "choices", {"choices": [label]}
    kind = "rating" if isinstance(label, int) else "number"
    return kind, {kind: label}


def _iter_label_studio_rows(labels: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for item, votes in _group_by_item(labels):
        for number, rater, label in votes:
            yield {
                "annotation_id": number,
                "annotator": rater,
                "created_at": f"{TIME[:20]}{number % 10**6:06}Z",
                "id": item,
                "lead_time": 4.25,
                QUESTION: label
                if isinstance(label, str)
                else [_build_label_studio_value(label)[1]],
                "text": _build_text(item),
                "updated_at": TIME,
            }


def _iter_argilla_rows(labels: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for item, votes in _group_by_item(labels):
        numbers, raters, values = map(list, zip(*votes, strict=True))
        yield {
            "id": item,
            "status": "completed",
            "_server_id": f"{numbers[0]:032x}",
            "text": _build_text(item),
            f"{QUESTION}.responses": values,
            f"{QUESTION}.responses.users": raters,
            f"{QUESTION}.responses.status": ["submitted"] * len(votes),
        }


def _write_json(content: Any, path: Path) -> Path:
    path.write_text(json.dumps(content), encoding="utf-8")
    return path


def _write_json_lines(records: Iterable[Any], path: Path) -> Path:
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(json.dumps(record) + "\n" for record in records)
    return path


WRITERS = {
    "label-studio": write_label_studio,
    "label-studio-min": write_label_studio_min,
    "label-studio-csv": write_label_studio_csv,
    "prodigy": write_prodigy,
    "argilla": write_argilla,
    "argilla-lines": write_argilla_lines,
    "argilla-parquet": write_argilla_parquet,
    "sagemaker": write_sagemaker,
    "sagemaker-request": write_sagemaker_request,
}
