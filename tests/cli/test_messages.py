import shlex

import pytest

from consensio.cli.messages import format_flag, render_for_terminal
from consensio.core.messages import Count, Option
from consensio.core.options import split_list


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("exclude_rater"), "--exclude-rater"),
        (Option("escape", True), "--escape"),
        (Option("escape", False), "--no-escape"),
        (Option("seed", 0), "--seed 0"),
        (Option("kind", "ordinal"), "--kind ordinal"),
        (Option("item", "task id"), "--item 'task id'"),
        (Option("tags", "|"), "--tags '|'"),
        (Option("missing", ""), "--missing ''"),
        (Option("missing", []), "--missing ''"),
        (Option("order", (1, 2)), "--order 1,2"),
        (Option("set", {"tol": 0}), "--set tol=0"),
        (Option("set", {"tol": 0, "max_iter": 5}), "--set tol=0 --set max_iter=5"),
        (Option("set", {"weights": "a:1,b:2"}), "--set weights=a:1,b:2"),
    ],
)
def test_option_renders_as_flag(option, expected):
    assert format_flag(option) == expected


def test_rendered_list_parses_back_to_same_values():
    values = ["a, b", 'say "c"', "it's", "$d"]
    flag, argument = shlex.split(format_flag(Option("order", values)))
    assert (flag, split_list(argument)) == ("--order", values)


def test_message_renders_flags_and_counts():
    parts = ["Skipped ", Count(2, "row"), ". Set ", Option("case", "keep"), "."]
    assert render_for_terminal(parts) == "Skipped 2 rows. Set --case keep."
