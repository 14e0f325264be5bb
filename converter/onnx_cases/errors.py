"""The exceptions raised when a file cannot be converted to a model."""


class InvalidTestError(Exception):
    """The test is unreadable or violates its specification. The message has the location."""


class UnconvertibleError(Exception):
    """The test may be valid, but it has no ONNX lowering. The message names what is missing."""


class OpsetTooLowError(UnconvertibleError):
    """The requested opset cannot express the test. The message names one that can."""


class NotATestError(Exception):
    """The file is not a test, and is skipped. The message names its format."""
