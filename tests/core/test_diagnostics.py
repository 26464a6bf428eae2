import pickle

from consensio.core.diagnostics import Diagnostic, merge_diagnostics
from consensio.core.messages import Count, Option


def build_diagnostic(count, code="skipped", noun="row", order=("a",)):
    return Diagnostic(code, "Skipped ", Count(count, noun), "; set ", Option("order", [*order]))


def test_diagnostic_exposes_code_count_and_text():
    diagnostic = build_diagnostic(2)
    assert (diagnostic.code, diagnostic.count) == ("skipped", 2)
    assert str(diagnostic) == "Skipped 2 rows; set order=['a']"


def test_count_is_none_without_count_part():
    assert Diagnostic("plain", "Text.").count is None


def test_pickling_preserves_code_and_parts():
    diagnostic = build_diagnostic(2)
    restored = pickle.loads(pickle.dumps(diagnostic))
    assert (restored.code, restored.parts, restored.count) == ("skipped", diagnostic.parts, 2)
    assert str(restored) == str(diagnostic)


def test_merge_deduplicates_and_adds_counts_in_first_seen_order():
    plain = Diagnostic("plain", "Text.")
    merged = merge_diagnostics([build_diagnostic(1), plain, build_diagnostic(2), plain])
    assert list(map(str, merged)) == ["Skipped 3 rows; set order=['a']", "Text."]


def test_merge_adds_each_count_separately():
    diagnostic = Diagnostic("skipped", Count(1, "label"), " on ", Count(10, "item"))
    (merged,) = merge_diagnostics([diagnostic] * 3)
    assert (str(merged), merged.count) == ("3 labels on 30 items", 3)


def test_merge_keeps_different_codes_nouns_and_options_separate():
    variants = [{}, {"code": "other"}, {"noun": "label"}, {"order": ["b"]}]
    merged = merge_diagnostics(build_diagnostic(1, **variant) for variant in variants)
    assert [diagnostic.count for diagnostic in merged] == [1, 1, 1, 1]
