"""Time one warm library call, from a pandas frame to its result, in a process of its own.

Arguments: FILE CALL SETTINGS, where CALL is a command or a crowd-kit class and SETTINGS is JSON.
Prints the seconds and, if the call returns a consensus, its first 20,000 labels.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd


def run_call(name, frame, settings, directory):
    if name[0].isupper():
        from crowdkit import aggregation

        return getattr(aggregation, name)(**settings).fit_predict(frame)
    import consensio

    if name == "agreement":
        consensio.agreement(frame, **settings)
    elif name == "evaluate":
        truth = frame.head(1000).drop_duplicates("task")[["task", "label"]]
        consensio.evaluate(frame, truth, **settings)
    elif name == "simulate":
        consensio.simulate(items=len(frame) // 5, raters=max(len(frame) // 500, 20), per_item=5)
    else:
        result = consensio.aggregate(frame, **settings)
        return {
            "aggregate": lambda: result.items.set_index("item")["label"],
            "raters": lambda: result.raters,
            "next": lambda: result.next(len(frame) // 10),
            "report": lambda: result.report(directory / "out.html"),
        }[name]()
    return None


def measure_best_time(function, budget_seconds=2):
    """Return the minimum seconds over up to five runs, and the last return value."""
    times = []
    while len(times) < 5 and sum(times) < budget_seconds:
        value = None  # Otherwise peak memory would include two results.
        start = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - start)
    return min(times), value


def main(path, name, settings):
    from consensio.core.errors import InputError

    frame = pd.read_csv(path).rename(columns={"item": "task"})
    arguments = json.loads(settings), Path.cwd()
    try:
        run_call(name, frame.head(1000), *arguments)
        seconds, value = measure_best_time(lambda: run_call(name, frame, *arguments))
    except InputError:
        sys.exit(2)
    print(seconds)
    if isinstance(value, pd.Series):
        print(json.dumps(value.sort_index().head(20_000).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
