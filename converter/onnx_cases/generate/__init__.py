"""The generated suites, `suite:ops` and `suite:graphs`. See docs/generated.md."""
