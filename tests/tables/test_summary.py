from dataclasses import replace

import consensio
from consensio.core.diagnostics import Diagnostic
from consensio.core.messages import Option
from consensio.engine.loop import Loop
from consensio.methods import DawidSkene
from consensio.tables.summary import build_summary
from tests.factories import simulate_discrete_crowd


def test_format_option_renders_every_option():
    result = consensio.aggregate(simulate_discrete_crowd(30)[0], method="majority")
    dataset, method, loop = result.fitted.dataset, DawidSkene(max_iter=1), Loop()
    diagnostics = [Diagnostic("from-input", Option("case"))]
    dataset = replace(dataset, metadata=replace(dataset.metadata, diagnostics=diagnostics))
    fit = method.fit(dataset.groups[0].labels, loop)
    fit = replace(fit, diagnostics=(Diagnostic("from-fit", Option("gold")),))
    arguments = dataset, method, [fit], loop, lambda function: [function(result.items)]
    assert "--" not in build_summary(*arguments)
    summary = build_summary(*arguments, lambda option: f"<{option.name}>")
    assert all(f"<{name}>" in summary for name in ("case", "gold", "set"))
