"""Where the `repro` command starts."""

import atexit
import gc
import sys

from repro_pipelines.cli.interrupts import one_line_on_interrupt


def main() -> None:
    """Run the command line, and exit with its code."""
    with one_line_on_interrupt():
        # Importing Dagster makes most of a million objects that live to the end. Scanning them
        # again and again, and once more at exit, would be a quarter of a short run.
        gc.set_threshold(1_000_000, 50, 50)
        atexit.register(gc.freeze)
        from repro_pipelines.cli import main as command_line

        exit_code = command_line.run(sys.argv[1:])
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
