"""The report of a ranking, as text and in a real browser."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from benchmarks.next_pairs import Simulation
from consensio.analysis.ranking import FittedRanking, build_candidate_table, find_components
from consensio.core.errors import InputError
from consensio.data.comparisons import ComparisonDataset
from consensio.data.frame_library import PolarsLibrary
from consensio.report.ranking_page import write_ranking_report
from tests.report.test_report import INJECTION_STRINGS, PHONE_WIDTH, get_section_text, open_report

__all__ = ["open_report"]


class RankingFixture:
    """A fit of components with the given `sizes`, and a rater table with one flagged rater."""

    def __init__(self, sizes, names=None, raters=("ann", "bo", "cy"), paths=(), repeat_count=60):
        rng, count = np.random.default_rng(0), sum(sizes)
        simulation = Simulation(np.linspace(1.5, -1.5, count), rng)
        for start, size in zip(np.cumsum([0, *sizes[:-1]]), sizes, strict=True):
            left = np.arange(size).repeat(repeat_count)
            simulation.add_pairs(
                start + left, start + (left + rng.integers(1, size, len(left))) % size
            )
        data = simulation.build_comparisons()
        dataset = ComparisonDataset(
            comparisons=data,
            candidates=pl.Series(names or [f"model-{index:03}" for index in range(count)]).sort(),
            raters=pl.Series(raters) if raters else None,
            control_scales={},
            name=str(paths[0]) if paths else "the data frame",
            paths=list(paths),
            library=PolarsLibrary(),
            diagnostics=[],
        )
        model, component = simulation.fit_model(), find_components(data)
        self.fitted = FittedRanking(dataset, model, component, 0.9, "logit", "auto", True)
        self.summary_lines = [f"Read {len(data.left)} comparisons from {dataset.name}."]
        self.raters = pl.DataFrame({"rater": list(raters or [None])}).with_columns(
            n_comparisons=100 + pl.int_range(pl.len()),
            discrimination=1.0,
            position_bias=0.25,
            flip_rate=pl.lit(None, pl.Float64),
            flags=pl.when(pl.int_range(pl.len()) == 1).then(pl.lit("one-sided")),
        )

    def report(self, path, title=None):
        candidates = build_candidate_table(self.fitted)
        write_ranking_report(self.fitted, candidates, self.raters, self.summary_lines, path, title)
        return path.read_text("utf-8")


def read_win_matrix(table):
    rows = [row.locator("td").all_inner_texts() for row in table.locator("tr").all()[1:]]
    return np.array([[int(cell.strip("%·<>\n ") or 50) for cell in row] for row in rows])


def test_chart_and_win_probabilities_match_the_fit(open_report):
    ranking = RankingFixture([6])
    page, table = open_report(ranking), build_candidate_table(ranking.fitted)
    assert f"{table['candidate'][0]} has the highest score" in page.inner_text("#verdict")
    expected_names = [f"{rank}. {name}" for rank, name in table["rank", "candidate"].iter_rows()]
    assert page.locator(".chart .name").all_inner_texts() == expected_names
    assert page.locator(".basis").all_inner_texts() == [
        f"rank {best} to {worst}" if best < worst else f"rank {best}"
        for best, worst in table["best_rank", "worst_rank"].iter_rows()
    ]
    positions = [mark.bounding_box()["x"] for mark in page.locator(".interval b").all()]
    assert positions == sorted(positions, reverse=True)
    assert positions[0] > positions[-1] + 100
    matrix, scores = read_win_matrix(page.locator(".matrix")), table["score"].to_numpy()
    assert (matrix + matrix.T == 100).all()
    np.testing.assert_allclose(matrix, 100 * expit(scores[:, None] - scores), atol=3)


def test_components_have_separate_charts_and_matrices(open_report):
    page = open_report(RankingFixture([3, 12]))
    assert "no overall ranking" in page.inner_text("#verdict")
    assert [chart.locator(".name").count() for chart in page.locator(".chart").all()] == [12, 3]
    large, small = (t.locator("bdi").all_inner_texts() for t in page.locator(".matrix").all())
    assert sorted(small) == ["model-000", "model-001", "model-002"]
    assert len(set(large) - set(small)) == 10


def test_tables_list_flagged_raters_first_and_are_searchable(open_report):
    page = open_report(RankingFixture([70], repeat_count=5))
    assert page.locator("#rater-effects tbody th").all_inner_texts() == ["bo", "cy", "ann"]
    assert "top 60 of 70 candidates" in page.inner_text("#scores")
    for section, query, expected in (
        ("#rater-effects", "one-sided", "bo"),
        ("#candidates", "model-069", "model-069"),
    ):
        page.fill(f"{section} input", query)
        assert page.locator(f"{section} tbody th:visible").all_inner_texts() == [expected]


@pytest.mark.parametrize("width", [1200, PHONE_WIDTH])
def test_markup_in_input_stays_text(open_report, width):
    names = [*INJECTION_STRINGS, "\u202e\x00" + "W" * 500]
    ranking = RankingFixture([len(names)], names, raters=names)
    ranking.summary_lines = names
    page = open_report(ranking, width, title=INJECTION_STRINGS[-1])
    assert page.evaluate("window.hit") is None
    assert page.locator("img, svg, #planted, [autofocus]").count() == 0
    assert page.locator("script").count() == 1
    assert page.title() == INJECTION_STRINGS[-1]
    for section in "#summary", "#scores", "#wins", "#rater-effects":
        text = page.inner_text(section)
        assert all(name in text for name in INJECTION_STRINGS)
        assert "\u202e" not in text
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_page_size_is_bounded(tmp_path):
    names = ["\u202e" * 100 + f"{index}" + "\u202e" * 100 for index in range(2_400)]
    ranking = RankingFixture([80] * 30, names, raters=names, repeat_count=3)
    ranking.summary_lines = ["\u202e" * 2_000] * 100
    page = ranking.report(tmp_path / "report.html")
    assert len(page.encode()) < 5_000_000
    assert "lists 10 of 30: the largest components" in page
    assert page.count("lists 1,000 of 2,400") == 2


def test_page_states_scale_level_convergence_and_missing_raters(tmp_path):
    ranking = RankingFixture([2], names=[7, 12], raters=None)
    ranking.fitted = replace(ranking.fitted, level=0.95, scale="elo", converged=False)
    page = ranking.report(tmp_path / "report.html")
    assert "Elo scale, and its band a 95% interval" in get_section_text(page, "scores")
    assert "did not converge" in get_section_text(page, "verdict")
    assert "do not name their raters" in page


def test_input_is_not_replaced_and_its_directory_is_not_disclosed(tmp_path):
    source = tmp_path / "votes.html"
    source.write_text("input")
    ranking = RankingFixture([3], paths=[source])
    with pytest.raises(InputError):
        ranking.report(source)
    assert source.read_text() == "input"
    page = ranking.report(tmp_path / "report.html")
    assert "from votes.html." in page
    assert str(tmp_path) not in page
