"""The entry point of the command."""

import gc
import sys


def main() -> int:
    """Run the command in `sys.argv` and return its exit status."""
    # Rows are numerous and have no reference cycles, so garbage collection only costs time.
    gc.set_threshold(200_000)
    try:
        from onnx_crosscheck.cli import arguments

        return arguments.main(sys.argv[1:])
    except KeyboardInterrupt:
        # An interrupt during start-up. `arguments.main` handles later ones and prints a hint.
        return 130
    finally:
        gc.freeze()


if __name__ == "__main__":
    sys.exit(main())
