"""Evaluation of full models with the oracle, and synthesis of their inputs. See docs/models.md."""
