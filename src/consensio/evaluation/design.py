"""The settings of a simulation. Each is a keyword of the library and an option of the command."""

from dataclasses import dataclass

from consensio.core.errors import InputError
from consensio.core.messages import Option
from consensio.core.parameters import Parameterized, declare_float, declare_integer

MAX_LABEL_COUNT = 100_000_000
CONTINUOUS_DEFAULTS = {"raters": 500, "per_item": 10}  # the sizes in Cai et al.
CONTINUOUS_SETTINGS = ("alpha", "rank", "signal")
CATEGORICAL_SETTINGS = ("classes", "experts", "spammers", "adversaries", "families", "family_size")


@dataclass(frozen=True, kw_only=True)
class Design(Parameterized):
    name = "simulate"

    items: int = declare_integer(1000, "Number of items.")
    raters: int = declare_integer(30, "Number of raters; 500 for continuous labels.", maximum=10**7)
    per_item: int = declare_integer(5, "Raters per item; 10 for continuous labels.")
    classes: int = declare_integer(3, "Number of classes.", minimum=2, maximum=10_000)
    experts: float = declare_float(
        0.1, "Share of raters with 95-99% accuracy; most have 60-85%.", maximum=1
    )
    spammers: float = declare_float(0.1, "Share of raters who ignore the item.", maximum=1)
    adversaries: float = declare_float(
        0.0, "Share of raters who answer wrongly on purpose.", maximum=1
    )
    families: int = declare_integer(
        0, "Groups of near-copies of one judge with 55-70% accuracy.", minimum=0
    )
    family_size: int = declare_integer(4, "Raters in each family.", minimum=2)
    alpha: float = declare_float(
        0.5, "Share of the noise that is independent, not shared.", maximum=1
    )
    rank: int = declare_integer(2, "Factors in the shared noise.", maximum=100)
    signal: float = declare_float(1.0, "Standard deviation of the truth; the noise's is 1.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per_item > self.raters:
            raise InputError(
                Option("per_item", self.per_item), " exceeds ", Option("raters", self.raters), "."
            )
        if (label_count := self.items * self.per_item) > MAX_LABEL_COUNT:
            raise InputError(
                f"A simulation can have at most {MAX_LABEL_COUNT:,} labels, not {label_count:,}. ",
                *("Lower ", Option("items"), " or ", Option("per_item"), "."),
            )
        if (role_count := sum(self.count_roles().values())) > self.raters:
            raise InputError(
                f"The experts, spammers, adversaries and families need {role_count} raters, but ",
                f"there are {self.raters}. Lower their shares, or raise ",
                Option("raters"),
                ".",
            )

    def count_roles(self) -> dict[str, int]:
        """Return the number of raters in each role other than "ordinary"."""
        shares = {"expert": self.experts, "spammer": self.spammers, "adversary": self.adversaries}
        sizes = {role: int(share * self.raters + 1e-9) for role, share in shares.items()}
        return {"copy": self.families * self.family_size} | sizes
