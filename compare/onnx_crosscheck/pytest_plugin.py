"""The pytest options. Every pytest run imports this, so the plugin loads only on `--crosscheck`."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("crosscheck", "tests and models on ONNX runtimes").addoption
    add("--crosscheck", action="store_true", help="collect ONNX tests, models and suites")
    add("--crosscheck-runtime", action="append", default=[], metavar="RUNTIME", help="as for `run -r`")
    add("--crosscheck-baseline", metavar="FILE", help="known failures, reported as xfail")
    add("--crosscheck-strict", action="store_true", help="also fail on unsupported and on blame test")
    add("--crosscheck-timeout", type=float, metavar="SECONDS", help="per case and runtime")
    add("--crosscheck-repeat", type=int, metavar="N", help="as for `run --repeat`")
    add("--crosscheck-opset", type=int, metavar="N", help="as for `run --opset`")
    add("--crosscheck-dynamic", action="store_true", help="as for `run --dynamic`")
    add("--crosscheck-inputs", action="append", metavar="FILE.npz", help="as for `run --inputs`")
    add("--crosscheck-seed", type=_parse_seed, metavar="N|random", help="as for `run --seed`")


def _parse_seed(text: str) -> int | str:
    from onnx_crosscheck.cli.arguments import parse_seed

    return parse_seed(text)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.crosscheck:
        from onnx_crosscheck.cli.pytest_items import CrosscheckPlugin

        config.pluginmanager.register(CrosscheckPlugin(config), "crosscheck-items")
