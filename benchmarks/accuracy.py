"""Score every registered method on a directory of label sets."""

import argparse

import consensio
from benchmarks.datasets import load_label_sets
from benchmarks.report import DOCS_DIRECTORY, print_markdown, update_page


def score_methods(data, methods):
    """Return the error in percent, or the RMSE, by method. None if a method rejects the data."""
    table = consensio.evaluate(data.labels, data.truth, methods, kind=data.kind)
    values = table["rmse"] if data.kind == "continuous" else 100 * table["error"]
    return dict(zip(table["method"], values, strict=True))


def score_method(data, method):
    (value,) = score_methods(data, [method]).values()
    return value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--methods", default="all", help="the default, all, also updates the docs")
    arguments = parser.parse_args()
    tables = {"error": [], "rmse": []}
    for data in load_label_sets(arguments.directory):
        row = {"Set": f"`{data.name}`"} | score_methods(data, arguments.methods)
        tables["rmse" if data.kind == "continuous" else "error"].append(row)
    for rows in tables.values():
        print_markdown(rows)
    if arguments.methods == "all":
        update_page(DOCS_DIRECTORY / "accuracy.md", tables)


if __name__ == "__main__":
    main()
