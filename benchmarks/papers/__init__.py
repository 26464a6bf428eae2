"""The tables and figures of both papers. Run `python -m benchmarks.papers DIRECTORY`."""
