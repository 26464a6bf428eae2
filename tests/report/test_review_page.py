"""The review page in an offline browser, and the round trip of its download as gold."""

import base64
import re
import wave

import numpy as np
import polars as pl
import pytest

import consensio
from consensio.analysis.review import build_review_queue
from consensio.api.review import run_review
from consensio.core.errors import InputError
from consensio.io.writers.files import write_table
from consensio.report.review_page import write_review_page
from tests.report.test_report import INJECTION_STRINGS, PHONE_WIDTH

SVG_IMAGE = '<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20"/>'
WAIT_FOR_DURATION = """audio => audio.duration || new Promise((resolve, reject) => {
    audio.onloadedmetadata = () => resolve(audio.duration);
    setTimeout(reject, 20000);
})"""
BLOCK_STORAGE = "Object.defineProperty(window, 'localStorage', {get() { throw new Error(); }})"


def build_labels(classes=("cat", "dog"), item_ids=range(6), **kept_values):
    rows = [
        {"item": item, "rater": f"r{rater}", "label": classes[(index + rater // 2) % len(classes)]}
        | {name: values[index % len(values)] for name, values in kept_values.items()}
        for index, item in enumerate(item_ids)
        for rater in range(3)
    ]
    return pl.DataFrame(rows)


def aggregate_labels(labels, **options):
    return consensio.aggregate(labels, method="majority", **options)


def build_rubric():
    rng = np.random.default_rng(0)
    rows = [
        {"item": item, "rater": f"r{rater}", "text": f"Answer {item}"}
        | {"safe": ("pass", "fail")[rng.integers(2)], "grade": int(rng.integers(0, 4))}
        | {"cost": rng.normal(50, 9), "topics": ["billing;login", "bug", "login"][rng.integers(3)]}
        for item in range(12)
        for rater in range(3)
    ]
    kinds = {"grade": "ordinal", "cost": "continuous"}
    options = {"question": "safe,grade,cost,topics", "kind": kinds, "tags": ";", "keep": ["text"]}
    return pl.DataFrame(rows), options


@pytest.fixture
def write_page(tmp_path):
    def write_queue(result, budget=100, **media_columns):
        queue = build_review_queue(result.fitted, budget, "sample", 0)
        write_review_page(queue, result.fitted, tmp_path / "review.html", **media_columns)
        return queue

    return write_queue


@pytest.fixture
def open_page(browser, tmp_path):
    """Open the page offline. On teardown, assert no console errors and only expected requests."""
    context, events = browser.new_context(offline=True), []
    uri, expected_urls = (tmp_path / "review.html").as_uri(), set()
    context.set_default_timeout(20_000)
    context.on("request", lambda request: request.url in expected_urls or events.append(request))
    context.on("console", lambda message: events.append(message.text))
    context.on("weberror", lambda error: events.append(error.error))

    def load_page(width=1200, init_script="", media_paths=()):
        expected_urls.update([uri, *(path.as_uri() for path in media_paths)])
        page = context.new_page()
        page.add_init_script(init_script)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(uri)
        return page

    yield load_page
    context.close()
    assert not events


@pytest.fixture
def download_csv(tmp_path):
    def save_download(page):
        with page.expect_download() as event:
            page.click("#download")
        event.value.save_as(path := tmp_path / event.value.suggested_filename)
        return path

    return save_download


def read_decisions(path):
    return pl.read_csv(path, infer_schema=False)["decision"].to_list()


def test_keys_undo_skip_and_reload(write_page, open_page, download_csv):
    result = aggregate_labels(build_labels())
    write_page(result)
    page = open_page()
    assert "Consensus" not in page.inner_text("main")
    page.keyboard.press("v")
    assert re.search(r"Consensus: (cat|dog) \(\d+%\)\s+Votes: .+", page.inner_text("main"))
    page.keyboard.type("1s21")
    assert "Consensus" not in page.inner_text("main")
    page.reload()
    assert page.inner_text("h1") == "3 of 6 decided"
    page.keyboard.type("u2")
    page.keyboard.down("1")
    page.keyboard.down("1")  # Auto-repeat.
    page.keyboard.up("1")
    assert read_decisions(download_csv(page)) == ["cat", None, "dog", "dog", "cat", None]
    page.keyboard.press("2")
    assert page.inner_text("#completion-title") == "1 skipped item remains"
    page.click("#resume")
    page.keyboard.press("2")
    assert page.inner_text("#completion-title") == "All items are decided"
    write_page(result, budget=4)
    page.reload()
    assert page.inner_text("h1") == "0 of 4 decided"


def test_blocked_storage_warns_and_still_downloads(write_page, open_page, download_csv):
    write_page(aggregate_labels(build_labels()))
    page = open_page(init_script=BLOCK_STORAGE)
    page.keyboard.type("21")
    assert page.is_visible("#storage-warning")
    assert read_decisions(download_csv(page))[:3] == ["dog", "cat", None]


@pytest.mark.parametrize(
    ("classes", "keys", "expected"),
    [
        (list(range(11)), "0101\n", ["0", "10", "1"]),
        ([f"c{index:02}" for index in range(12)], "9ac", ["c08", "c09", "c11"]),
        ([f"c{index:02}" for index in range(40)], "404\n/c17\n", ["c39", "c03", "c17"]),
    ],
)
def test_every_class_has_a_key(write_page, open_page, download_csv, classes, keys, expected):
    write_page(aggregate_labels(build_labels(classes, range(80)), kind="nominal"))
    page = open_page()
    page.keyboard.type(keys)
    assert read_decisions(download_csv(page))[:4] == [*expected, None]


def test_mixed_kinds_and_tags_round_trip(write_page, open_page, download_csv):
    labels, options = build_rubric()
    queue = write_page(consensio.aggregate(labels, **options), budget=3)
    page = open_page(PHONE_WIDTH)
    assert page.locator(".question").count() == 4
    page.keyboard.type("1,5\n")
    assert page.is_visible(".error")
    page.fill(".entry", "")
    page.keyboard.type("-1.25\n3")
    page.click(".choice:has-text('pass')")
    page.click(".choice:has-text('bug')")
    page.keyboard.type("131\n")
    assert page.inner_text("h1") == "1 of 3 decided"
    items = consensio.aggregate(labels, gold=download_csv(page), **options).items
    gold = items.filter(source="gold")
    assert set(gold["item"]) == {queue["item"][0]}
    expected = {"cost": "-1.25", "grade": "3", "safe": "pass"}
    expected |= {"topics:billing": "no", "topics:bug": "yes", "topics:login": "yes"}
    assert dict(gold.select("target", "label").iter_rows()) == expected


@pytest.mark.parametrize(
    "item_ids",
    [[2**62 + index for index in range(6)], ["=1+1", "007", 'a,"b"', "x\ny", "'@é", "7"]],
)
def test_hostile_text_stays_text_and_ids_round_trip(
    write_page, open_page, download_csv, tmp_path, item_ids
):
    classes, name = ["=cmd()", INJECTION_STRINGS[1]], INJECTION_STRINGS[0]
    texts = [f"{text}\r\n{'W' * 200}" for text in INJECTION_STRINGS]
    labels = build_labels(classes, item_ids, **{name: texts})
    queue = write_page(aggregate_labels(labels, keep=[name]))
    page = open_page(PHONE_WIDTH)
    for item, text in queue.select("item", name).iter_rows():
        page.keyboard.press("v")
        assert page.text_content("#item h2 bdi") == str(item)
        assert page.text_content("#item .text") == text
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        assert not page.evaluate("window.hit ?? document.querySelector('img, svg, #planted')")
        page.click(".choice:has-text('=cmd()')")
    path = download_csv(page)
    write_table(queue.with_columns(decision=pl.lit("=cmd()")), tmp_path / "expected.csv")
    assert path.read_bytes() == (tmp_path / "expected.csv").read_bytes()
    items = aggregate_labels(labels, gold=path).items
    assert items.select("label", "source").rows() == [("=cmd()", "gold")] * 6


def test_datetime_ids_round_trip(write_page, open_page, download_csv):
    labels = build_labels().with_columns(item=pl.datetime(2020, 1, pl.col("item") + 1, 3))
    queue = write_page(aggregate_labels(labels))
    page = open_page()
    page.keyboard.press("2")
    gold = aggregate_labels(labels, gold=download_csv(page)).items.filter(source="gold")
    assert gold.select("item", "label").rows() == [(queue["item"][0], "dog")]


def test_media_loads_only_from_named_columns(write_page, open_page, tmp_path):
    (image_path := tmp_path / "a #1.svg").write_text(SVG_IMAGE)
    with wave.open(str(audio_path := tmp_path / "clip.wav"), "wb") as stream:
        stream.setparams((1, 2, 8000, 0, "NONE", ""))
        stream.writeframes(bytes(16000))
    data_url = "data:image/svg+xml;base64," + base64.b64encode(SVG_IMAGE.encode()).decode()
    pictures = [image_path.name, data_url, "javascript:window.hit=1"]
    labels = build_labels(item_ids=range(3), picture=pictures, clip=["clip.wav"])
    result = aggregate_labels(labels, keep=["picture", "clip"])
    write_page(result)
    assert not re.search("img-src|media-src", (tmp_path / "review.html").read_text("utf-8"))
    queue = write_page(result, image="picture", audio="clip")
    page = open_page(media_paths=[image_path, audio_path])
    policy = page.get_attribute("meta[http-equiv]", "content")
    assert policy.endswith("; img-src 'self' file: data:; media-src 'self' file:")
    for picture in queue["picture"]:
        assert page.eval_on_selector("audio", WAIT_FOR_DURATION) == 1
        if picture == pictures[2]:
            assert "No supported image" in page.inner_text("#item")
        else:
            assert page.eval_on_selector("img", "e => e.decode().then(() => e.naturalWidth)") == 30
        page.keyboard.press("s")


def test_invalid_media_column_is_rejected(write_page):
    result = aggregate_labels(build_labels(link=["javascript:void(0)"]), keep=["link"])
    with pytest.raises(InputError, match="must name a kept column"):
        write_page(result, image="photo")
    with pytest.raises(InputError, match="needs paths"):
        write_page(result, audio="link")


def test_policy_allows_only_the_schemes_in_use(tmp_path):
    result = aggregate_labels(build_labels(std=["https://example.invalid/a.png"]), keep=["std"])
    run_review(result.fitted, output=tmp_path / "review.html", image="std")
    assert "form-action 'none'; img-src https:\">" in (tmp_path / "review.html").read_text("utf-8")


def test_large_queue_renders_one_item(write_page, open_page, download_csv):
    write_page(aggregate_labels(build_labels(item_ids=range(5000))), budget=5000)
    page = open_page()
    page.keyboard.type("12")
    assert page.inner_text("h1") == "2 of 5,000 decided"
    assert page.locator("body *").count() < 100
    assert read_decisions(download_csv(page)) == ["cat", "dog", *[None] * 4998]
