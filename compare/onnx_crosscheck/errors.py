"""The exceptions that terminate a command."""


class CannotRun(Exception):
    """A command cannot run, which is exit status 2. The message says how to fix the cause."""


class EmptySelectionError(CannotRun):
    """The case filter matched no case. The output directory of the previous run is unchanged."""


class RuntimeUnavailableError(CannotRun):
    """A runtime failed to start for `reason`. With `needs_options`, an option is missing."""

    def __init__(self, reason: str, needs_options: bool = False) -> None:
        self.runtime, self.reason, self.needs_options = "", reason, needs_options

    def __str__(self) -> str:
        return f"{self.runtime}: {self.reason}"
