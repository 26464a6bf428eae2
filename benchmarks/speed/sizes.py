"""Time every method and command at three sizes, through the library and as a whole process."""

from itertools import islice

from benchmarks.speed.processes import (
    CONSENSIO_COMMAND,
    OUTPUT_PATH,
    WORK_DIRECTORY,
    create_labels_file,
    format_title,
    list_methods,
    run_fastest,
    run_library_call,
)

SIZES = {"10 thousand": 10**4, "1M": 10**6, "10M": 10**7}
COMMANDS = ("raters", "agreement", "next", "report", "evaluate", "simulate")


def measure_library():
    def measure_run(command, n_labels, settings):
        return run_library_call(_create_input(n_labels, settings), command, **settings)

    return _iter_rows(measure_run)


def measure_processes():
    def measure_run(command, n_labels, settings):
        path = _create_input(n_labels, settings)
        options = [part for name, value in settings.items() for part in (f"--{name}", value)]
        size_options = "--items", n_labels // 5, "--raters", max(n_labels // 500, 20)
        arguments = {
            "next": (path, "--budget", n_labels // 10),
            "evaluate": (path, "--truth", _write_truth(path)),
            "simulate": size_options,
        }.get(command, (path,))
        output = "out.html" if command == "report" else OUTPUT_PATH
        return run_fastest(
            *CONSENSIO_COMMAND, command, *arguments, *options, "-o", output, budget_seconds=1.5
        )

    return _iter_rows(measure_run)


def _iter_rows(measure_run):
    jobs = [
        (format_title(method, kind), "aggregate", {"method": method, "kind": kind})
        for method, kind in list_methods()
    ]
    jobs += [(f"`consensio {command}`", command, {"kind": "nominal"}) for command in COMMANDS]
    for name, command, settings in jobs:
        runs = {size: measure_run(command, n_labels, settings) for size, n_labels in SIZES.items()}
        row = {"Method or command": name, **runs}
        *_, previous, last = runs.values()
        if not last.is_rejected:
            row["Growth, time"] = last.seconds / previous.seconds
            row["Growth, memory"] = last.megabytes / previous.megabytes
        print(*row.values(), sep=" | ", flush=True)
        yield row


def _create_input(n_labels, settings):
    return create_labels_file(
        "numbers" if settings["kind"] == "continuous" else "text ids", n_labels
    )


def _write_truth(path):
    """Write the first labels as the truth: only the run time is measured."""
    with path.open() as lines:
        rows = [line.strip().split(",") for line in islice(lines, 1000)]
    gold = {item: label for item, _, label in rows}
    truth = WORK_DIRECTORY / "truth.csv"
    truth.write_text("".join(f"{item},{label}\n" for item, label in gold.items()))
    return truth
