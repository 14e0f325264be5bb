"""Execution of cases, and the verdicts and blame of their rows."""
