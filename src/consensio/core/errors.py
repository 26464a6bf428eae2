"""The exception for invalid input."""

from consensio.core.messages import Option, Part, render_message


class InputError(ValueError):
    """The data or an option is invalid.

    The message names the cause, the row if there is one, and the option that resolves the error.
    The command line prints it and exits with status 2.

    Attributes:
        parts: The message, as strings and references to options.
    """

    def __init__(self, *parts: Part) -> None:
        super().__init__(*parts)
        self.parts = parts

    @property
    def options(self) -> dict[str, object]:
        """The keywords that the message names, with their suggested values or None."""
        return {part.name: part.value for part in self.parts if isinstance(part, Option)}

    def __str__(self) -> str:
        return render_message(self.parts)


def build_local_only_error(operation: str) -> InputError:
    """Return the error for an `operation` that needs all labels in one process."""
    return InputError(
        f"{operation} does not run on a cluster. Save the model, and apply it with ",
        Option("model"),
        " to a subset of the labels that fits on one machine.",
    )
