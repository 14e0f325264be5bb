"""The exceptions that the oracle raises when it cannot compute a result."""


class OracleUnsupportedError(Exception):
    """The oracle does not implement this operator, version or attribute."""


class OracleTimeoutError(OracleUnsupportedError):
    """The evaluation has exceeded --timeout, or is certain to."""


class SizeLimitError(OracleUnsupportedError):
    """An output or a temporary array would exceed --max-tensor-mb."""


class UndefinedBehaviorError(Exception):
    """The node's inputs violate its specification, so even its output shape is undefined."""


class UndeterminedValueError(Exception):
    """A shape or a branch depends on a value that may differ between correct implementations.

    The argument gives the reason, as bits of `IntervalTensor.undefined_flags`.
    """
