"""The report page and the notebook view, as text and in a real browser."""

import html
import os
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import consensio
from benchmarks.screenshot import (
    GRADES,
    add_channels,
    build_gold,
    find_chromium,
    launch_chromium,
    simulate_job,
)
from consensio.analysis.raters.assessment import FLAGS
from consensio.engine.loop import Loop
from consensio.report.filters import format_number, format_percent, truncate_text
from consensio.report.pseudonyms import Pseudonyms
from consensio.report.rater_section import FLAG_DESCRIPTIONS

INJECTION_STRINGS = [
    "<script>window.hit=1</script>",
    '"><img src=x.png onerror=window.hit=1>',
    "</template></table><svg onload=window.hit=1>",
    "' autofocus onfocus='window.hit=1",
    "{{ 7*7 }} <!-- &amp; $x$",
    "</title></style><h1 id=planted>" + "W" * 25,
]
PHONE_WIDTH = 390


def build_labels(rows, *extra_columns):
    return pl.DataFrame(rows, ["item", "rater", "label", *extra_columns], orient="row")


def simulate_continuous_labels(n_items=150):
    rng = np.random.default_rng(0)
    noise_by_rater = {"ann": 1, "bo": 1, "cy": 1.5, "noisy": 30}
    return build_labels(
        [
            (item, rater, truth + rng.normal(0, noise))
            for item, truth in enumerate(rng.normal(100, 20, n_items))
            for rater, noise in noise_by_rater.items()
            if item or rater == "noisy"
        ]
    )


def get_section_text(page, name):
    """Return the visible text of the element whose id is `name`."""
    markup = re.search(rf'id="{name}".*?</(section|header)>', page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


@pytest.fixture
def render_report(tmp_path):
    def write_and_read(result, **options):
        result.report(tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return write_and_read


@pytest.fixture(scope="module")
def tickets():
    labels = simulate_job(300)
    copied = labels.filter(rater="lena").with_columns(rater=pl.lit("noor"))
    return consensio.aggregate(pl.concat([labels, copied]), order=GRADES, keep=["subject"])


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        assert not os.environ.get("CONSENSIO_REQUIRE_BROWSER"), "Chromium is not on PATH"
        pytest.skip("Chromium is not on PATH")
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def open_report(browser, tmp_path):
    """Open reports offline. On teardown, assert that there were no requests or console errors."""
    context, events = browser.new_context(offline=True), []
    path = tmp_path / "report.html"
    context.set_default_timeout(20_000)
    context.on("request", lambda request: request.url == path.as_uri() or events.append(request))
    context.on("console", lambda message: events.append(message.text))
    context.on("weberror", lambda error: events.append(error.error))

    def open_page(result, width=1200, **options):
        result.report(path, **options)
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not events


def test_sections_are_ordered_and_match_result_tables(tickets, render_report):
    page, review_count = render_report(tickets), (tickets.items["confidence"] < 0.8).sum()
    order = ["summary", "confidence", "agreement", "raters", "groups", "review", "overturned"]
    assert re.findall(r'<(?:header|section) id="(\w+)"', page) == [
        "estimates",
        "distribution",
        *order,
        "about",
    ]
    summary = get_section_text(page, "summary")
    assert f"{300 - review_count} of 300 items are settled. {review_count} need review." in summary
    assert "random Rater hal" in summary
    assert "lenient Rater gus" in summary
    assert "Group 1 lena , noor" in get_section_text(page, "groups")
    bars = re.findall(r"</td><td>([\d,]+)</td></tr>", page)[:8]
    assert (sum(map(int, bars)), sum(map(int, bars[4:]))) == (300, review_count)
    least_confident = tickets.items.sort("confidence", maintain_order=True).row(0, named=True)
    expected = f"{least_confident['item']} subject {least_confident['subject']} Answer"
    assert expected in get_section_text(page, "review")


def test_estimates_and_error_count_match_estimate_table(render_report):
    labels = add_channels(simulate_job(400))
    gold = build_gold(labels, 120)
    result = consensio.aggregate(labels, order=GRADES, gold=gold, keep=["channel"])
    options = {"by": "channel", "passing": GRADES[2:], "baseline": "email"}
    text = get_section_text(render_report(result, **options), "estimates")
    assert "Differences are from email" in text
    for row in result.estimate(**options).filter(statistic="pass_rate").iter_rows(named=True):
        expected = "{channel} {estimate:.1%} {lower:.1%} to {upper:.1%} ".format(**row)
        if row["verdict"]:
            expected += f"{row['verdict']} {100 * row['difference']:+.1f} points"
        assert expected in text
        assert f"{row['n_gold']} of {row['n_items']} known" in text
    row = result.estimate().filter(statistic="accuracy").row(0, named=True)
    count, lower, upper = (round(400 * (1 - row[name])) for name in ("estimate", "upper", "lower"))
    text = get_section_text(render_report(result), "confidence")
    assert f"about {count} of all 400 items are wrong (90% interval: {lower} to {upper})" in text
    assert "By that measure" not in text


def test_report_without_gold_states_basis_and_counts_classes(tickets, render_report):
    page = render_report(tickets)
    assert "the raters' view" in get_section_text(page, "estimates")
    assert "By that measure" in get_section_text(page, "confidence")
    counts = Counter(tickets.items["label"])
    expected = " ".join(f"{grade} {counts[grade]} {counts[grade] / 300:.0%}" for grade in GRADES)
    assert expected in get_section_text(page, "distribution")


def test_corrections_do_not_yield_an_error_count(render_report):
    labels = simulate_job(400)
    answers = consensio.aggregate(labels, order=GRADES).items.select("item", "label")
    corrections = build_gold(labels, 400).join(answers, ["item", "label"], how="anti")
    page = render_report(consensio.aggregate(labels, order=GRADES, gold=corrections))
    assert "The known answers show" not in page


def test_rater_table_shows_optional_columns(render_report):
    labels = simulate_job(60)
    result = consensio.aggregate(labels, order=GRADES)
    metadata = pl.DataFrame(
        {"rater": ["ben", "hal"], "median_seconds": [12.5, None], "can_replace": [True, False]}
    )
    dataset = result.fitted.dataset
    dataset = replace(dataset, metadata=replace(dataset.metadata, rater_metadata=metadata))
    result = consensio.Result(result.fitted._replace(dataset=dataset), result.model, Loop())
    text = get_section_text(render_report(result), "raters")
    assert "Median seconds Can replace a human" in text
    assert "12.5 yes" in text
    assert set(FLAGS) <= set(FLAG_DESCRIPTIONS)


@pytest.mark.parametrize("layout", ["long", "wide", "files", "numbers", "humans"])
def test_pseudonyms_replace_every_rater_id(layout, render_report, tmp_path):
    labels = simulate_job(300)
    labels = pl.concat([labels, labels.filter(rater="lena").with_columns(rater=pl.lit("noor"))])
    ids = {name: f"Zq{name}@example.org" for name in labels["rater"]}
    if layout == "humans":
        ids = {name: 7_340_001 + index for index, name in enumerate(ids)}
    labels = labels.with_columns(pl.col("rater").replace_strict(ids))
    options, report_options = {"order": GRADES}, {"title": f"Audit of {ids['gus']}"}
    if layout == "wide":
        data = labels.pivot("rater", index="item", values="label")
    elif layout == "files":
        data = [tmp_path / f"{rater}.csv" for rater in ids.values()]
        for path in data:
            labels.filter(rater=path.stem).select("item", "label").write_csv(path)
    else:
        author = pl.col("rater").first().over("item")
        comment = pl.format("{} ({}) {}", pl.lit("x" * 285), author, pl.lit("y" * 50))
        data = labels.with_columns(author=author, comment=comment.str.to_uppercase())
        options |= {"keep": ["author", "comment"], "exclude_rater": [ids["ben"]]}
        report_options["by"] = "author"
        if layout == "humans":
            options["humans"] = [ids[name] for name in ("amara", "chloe", "dev")]
        if layout == "numbers":
            data = data.with_columns(pl.col("label").replace_strict(GRADES, [0.5, 1.5, 2.5, 3.5]))
            options |= {"order": None, "kind": "continuous"}
    result = consensio.aggregate(data, **options)
    assert str(ids["hal"]) in render_report(result, **report_options)
    page = render_report(result, pseudonyms=True, **report_options)
    assert not re.search(r"(?i)\bzq[a-z]*\b|example\.org|\b7340\d", page.partition("<title>")[2])
    assert page == render_report(result, pseudonyms=True, **report_options)
    assert re.search(r"Audit of R\d\d", page)
    if layout in ("long", "wide", "files"):
        assert re.search(r"Group 1 R\d\d , R\d\d", get_section_text(page, "groups"))


def test_pseudonyms_and_row_order_are_independent_of_id_order(render_report):
    ids = [f"R{index:02}" for index in range(1, 13)]
    rows = [(n, rater, "ab"[n % 2]) for n in range(20) for rater in ids]
    result = consensio.aggregate(build_labels(rows))
    names = Pseudonyms(result.fitted.dataset).rename_raters(pl.Series(ids)).to_list()
    assert sorted(names) not in (names, names[::-1])
    assert not set(names) & set(ids)
    text = get_section_text(render_report(result, pseudonyms=True), "raters")
    assert re.findall(r"RX\d\d", text) == sorted(names)


def test_overturned_answers_match_vote_counts_across_target_groups(render_report, small_blocks):
    grades = simulate_job(200).drop("subject")
    yes_no = grades.with_columns(pl.col("label").is_in(GRADES[2:]).cast(pl.String))
    labels = pl.concat(
        [x.with_columns(target=pl.lit(n)) for n, x in [("b", grades), ("a", yes_no)]]
    )
    result, expected = consensio.aggregate(labels, method="dawid-skene"), []
    for answer in result.items.iter_rows(named=True):
        unit_labels = labels.filter(item=answer["item"], target=answer["target"]).sort("rater")
        (top, top_count), (_, second_count), *_ = [
            *Counter(unit_labels["label"]).most_common(),
            (None, 0),
        ]
        if top_count > second_count and top != answer["label"]:
            voters = " , ".join(unit_labels.filter(label=top)["rater"])
            expected.append(
                rf"{answer['item']} {answer['target']} Majority {top} Answer {answer['label']} "
                rf"(?:(?!T-).)* {top_count} votes for {top} from {voters}"
            )
    text = get_section_text(render_report(result), "overturned")
    assert len(expected) > 5
    assert f"For {len(expected)} answers" in text
    assert all(re.search(pattern, text) for pattern in expected)
    assert "hal (random)" in text


def test_gold_is_given_as_reason_for_overturned_majority(render_report):
    labels = build_labels([(item, rater, "ab"[item % 2]) for item in range(6) for rater in "xyz"])
    page = render_report(
        consensio.aggregate(labels, gold=pl.DataFrame({"item": [0], "label": ["b"]}))
    )
    assert "Majority a Answer b 100% sure The known answer differs." in get_section_text(
        page, "overturned"
    )
    assert "Right on known answers" in page
    assert "Nowhere." in get_section_text(render_report(consensio.aggregate(labels)), "overturned")


def test_continuous_review_threshold_is_per_target(render_report):
    small = simulate_continuous_labels().with_columns(target=pl.lit("m"))
    large = small.with_columns(pl.col("label") * 1000, target=pl.lit("mm"))
    page = render_report(consensio.aggregate(pl.concat([small, large])))
    assert "298 of 300 answers are settled. 2 need review." in get_section_text(page, "summary")
    assert "pulled most by rater noisy" in get_section_text(page, "overturned")
    assert "Nowhere." in get_section_text(
        render_report(consensio.aggregate(small, method="mean")), "overturned"
    )


EDGE_CASES = {
    "one label": build_labels([(1, "a", "x")]),
    "one number": build_labels([(1, "a", 0.5)]),
    "one class": build_labels([(item, rater, True) for item in range(3) for rater in range(2)]),
    "one value": build_labels([(item, rater, 0.5) for item in range(3) for rater in range(2)]),
    "no overlap": build_labels([(item, "a", "xy"[item % 2]) for item in range(4)]),
    "anonymous raters": build_labels(
        [(n // 3, None if n % 2 else f"r{n % 3}", "xy"[n % 5 > 1]) for n in range(30)]
    ),
    "no raters": pl.DataFrame({"item": [1, 1, 2, 2], "rater": None, "label": list("xyxx")}),
    "no raters, continuous": pl.DataFrame(
        {"item": [1, 1, 2, 2], "rater": None, "label": [0.5, 1, 2, 4]}
    ),
    "huge numbers": simulate_continuous_labels(20).with_columns(pl.col("label") ** 8 / 1e4),
    "categories": simulate_job(20).cast(pl.Categorical).to_pandas(),
}


@pytest.mark.parametrize("name", EDGE_CASES)
def test_degenerate_input_renders_without_missing_values(name, render_report):
    result = consensio.aggregate(EDGE_CASES[name])
    for text in render_report(result), result._repr_html_():
        assert "settled" in text
        assert not re.search(r"\b(nan|None|inf)\b", text)


def test_page_size_is_bounded_and_truncation_is_reported(render_report):
    rng, n = np.random.default_rng(0), 40_000
    item = np.append(rng.integers(0, 4000, n), np.zeros(n // 4, int))
    escaped = pl.lit('"' * 80)  # Each of these takes five bytes in the page.
    labels = pl.DataFrame(
        {"item": item, "target": (item + rng.integers(0, 2, len(item))) % 300}
        | {"rater": rng.integers(0, 5000, len(item)), "label": rng.integers(0, 8, len(item))}
    )
    names = ["item", "target", "rater", "label"]
    kept = {f"text{k}": pl.lit('"' * 400) for k in range(10)}
    labels = labels.with_columns(**{c: escaped + pl.col(c).cast(pl.String) for c in names}, **kept)
    grades = labels["label"].unique().sort().to_list()
    result = consensio.aggregate(labels, method="one-coin", keep=list(kept), order=grades)
    page = render_report(result, title='"' * 10**6)
    assert len(page.encode()) < 5_000_000
    for name in "estimates", "distribution", "targets", "raters", "review":
        assert "To keep this page small, it lists" in get_section_text(page, name)
    assert "The first 8 of 10 such columns" in page
    assert len(result._repr_html_()) < 30_000


def test_top_confusions_replace_matrix_for_many_classes(render_report):
    rows = [(n, rater, f"c{n % 40}") for n in range(80) for rater in "abc"]
    page = render_report(
        consensio.aggregate(build_labels([*rows, (1, "d", "c2"), (41, "d", "c2")]))
    )
    assert "<tr><td>c1<td>c2<td>2" in page
    assert 'class="matrix"' not in page


def test_filters_round_numbers_and_truncate_text():
    assert [format_percent(x) for x in (0, 0.001, 0.5, 0.999, 1)] == [
        "0%",
        "<1%",
        "50%",
        ">99%",
        "100%",
    ]
    assert [format_number(1234.567), format_number(1234.567, 0.25), format_number(0.0)] == [
        "1,235",
        "1,234.57",
        "0",
    ]
    assert truncate_text("a\nb\u202e\x00") == r"a b\u202e\x00"
    assert truncate_text("x" * 10**6 + "/7.png").endswith("x/7.png")
    assert len(truncate_text("x" * 10**6, 300)) == 300


def test_report_command_is_deterministic_and_omits_directories(cli, tmp_path):
    simulate_job(40).write_csv(labels := tmp_path / "jobs.csv")
    for name, threads in ("a.html", 1), ("b.HTM", 2):
        run = cli(
            "report", labels, "--keep", "subject", "--threads", threads, "-o", tmp_path / name
        )
        assert (run.status, run.out) == (0, "")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert page == (tmp_path / "b.HTM").read_text("utf-8")
    assert "<title>Label report: jobs.csv" in page
    assert str(tmp_path) not in page


def test_invalid_destination_raises(cli, write, tmp_path):
    labels = write(text := "item,rater,label\n1,a,x\n1,b,y\n")
    (tmp_path / "link.html").symlink_to(labels)
    assert cli("report", labels).status == 2
    for name, expected_text in (
        ("r.pdf", ".html"),
        ("absent/r.html", "absent"),
        ("link.html", "input"),
    ):
        run = cli("report", labels, "-o", tmp_path / name)
        assert (run.status, expected_text in run.err) == (2, True)
        with pytest.raises(consensio.InputError, match=expected_text):
            consensio.aggregate(labels).report(tmp_path / name)
    assert labels.read_text() == text


def test_notebook_view_has_no_script_or_style_sheet(tickets):
    view = tickets._repr_html_()
    assert "of 300 items settled" in view
    assert ">hal<" in view
    assert not re.search("<(script|style|link)", view)


def test_prediction_report_accepts_metadata_column_named_upper(tickets, render_report):
    labels = simulate_job(60).rename({"subject": "upper"})
    result = tickets.model.predict(labels, keep=["upper"])
    assert "% sure" in result._repr_html_()
    assert " upper " in get_section_text(render_report(result), "review")


def test_lists_sort_filter_and_paginate_in_browser(tickets, open_report):
    page = open_report(tickets)
    names = page.locator("#raters tbody tr:visible > th")
    by_quality = dict(tickets.raters.select("rater", "quality").iter_rows())
    for descending in False, True:
        page.get_by_role("button", name="Quality").click()
        actual = [round(by_quality[name], 5) for name in names.all_inner_texts()]
        assert actual == sorted((round(q, 5) for q in by_quality.values()), reverse=descending)
    page.get_by_role("button", name="Rater", exact=True).press("Enter")
    assert names.all_inner_texts() == sorted(by_quality)
    for query, expected in ("AMA", ["amara"]), ("near-copy", ["lena", "noor"]), ("zz", []):
        page.get_by_label("Search raters").fill(query)
        assert names.all_inner_texts() == expected
    cases = page.locator("#review .cases > li:visible")
    before = cases.count()
    page.locator("#review .show-more").click()
    assert cases.count() > before
    item = cases.last.locator("h3 bdi").inner_text()
    page.get_by_label("Search items to review").fill(item)
    assert cases.locator("h3 bdi").all_inner_texts() == [item]


def test_confusion_matrix_dialog_is_keyboard_accessible(tickets, open_report):
    page = open_report(tickets)
    page.get_by_role("button", name="gus").press("Enter")
    cells = page.locator("dialog .matrix th[scope=row] ~ td").all_inner_texts()
    rater_labels = simulate_job(300).filter(rater="gus").join(tickets.items, "item")
    counts = Counter(rater_labels.select("label_right", "label").iter_rows())
    assert cells == [str(counts[truth, label] or "·") for truth in GRADES for label in GRADES]
    page.keyboard.press("Escape")
    assert not page.locator("dialog").is_visible()
    assert page.evaluate("document.activeElement.textContent") == "gus"
    # Bar widths come from the style sheet, which the content security policy must allow.
    assert max(bar.bounding_box()["width"] for bar in page.locator(".histogram i").all()) > 100


def test_markup_in_input_is_escaped(open_report, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (
            f"{item}{n}",
            rater,
            INJECTION_STRINGS[rng.integers(6) if rng.random() < 0.6 else n],
            target,
            item,
        )
        for item in INJECTION_STRINGS
        for n in range(6)
        for rater in INJECTION_STRINGS
        for target in INJECTION_STRINGS[:2]
    ]
    path = tmp_path / ("labels.csv" if os.name == "nt" else "<img src=x onerror=hit=1>.csv")
    build_labels(rows, "target", INJECTION_STRINGS[1]).write_csv(path)
    result = consensio.aggregate(path, keep=[INJECTION_STRINGS[1]])
    page = open_report(result, PHONE_WIDTH, title=INJECTION_STRINGS[5], by=[INJECTION_STRINGS[1]])
    assert page.title() == page.locator("h1").inner_text() == INJECTION_STRINGS[5]
    assert path.name in page.locator(".subtitle").inner_text()
    assert sorted(page.locator("#raters tbody button").all_inner_texts()) == sorted(
        INJECTION_STRINGS
    )
    page.locator("#raters tbody button").first.click()
    assert page.locator("dialog bdi").first.inner_text() in INJECTION_STRINGS
    assert page.locator("script").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    notebook = page.context.new_page()  # It has no content security policy.
    notebook.set_content(result._repr_html_())
    assert notebook.locator("script").count() == 0
    for view in page, notebook:
        assert view.locator("img, svg, #planted, [onfocus]").count() == 0
        assert view.evaluate("window.hit") is None
        assert INJECTION_STRINGS[0] in view.locator("body").text_content()


@pytest.mark.parametrize("kind", ["nominal", "ordinal", "continuous"])
def test_page_has_no_horizontal_overflow_at_phone_width(kind, open_report):
    labels = (
        simulate_continuous_labels() if kind == "continuous" else simulate_job(100).drop("subject")
    )
    labels = labels.with_columns(pl.col("rater") + "W" * 80, text=pl.lit("W" * 1000))
    gold = labels.select("item", "label").unique("item", maintain_order=True).tail(20)
    order = GRADES if kind == "ordinal" else None
    page = open_report(
        consensio.aggregate(labels, kind, gold=gold, order=order, keep=["text"]), PHONE_WIDTH
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
