"""The command class that rejects conflicting repeats of a flag."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from consensio.core.errors import InputError
from consensio.core.formatting import format_list


class StrictCommand(TyperCommand):
    """By default, Typer keeps only the last value of a repeated single-valued flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        probe = copy(self)
        probe.params = [copy(parameter) for parameter in self.params]
        flags = [p for p in probe.params if isinstance(p, TyperOption) and not p.multiple]
        for flag in flags:
            flag.multiple = True
        values = probe.make_parser(ctx).parse_args(args=list(args))[0]
        for flag in flags:
            if len(distinct := list(dict.fromkeys(values.get(str(flag.name), ())))) > 1:
                name = "/".join([flag.opts[0], *flag.secondary_opts])
                raise InputError(f"{name} takes one value, but got {format_list(distinct)}.")
        return super().parse_args(ctx, args)
