"""Where the `repro` command starts."""

import atexit
import gc


def main() -> None:
    # Importing Dagster makes most of a million objects that live to the end. Scanning them again and again, and
    # once more at exit, would be a quarter of a short run.
    gc.set_threshold(1_000_000, 50, 50)
    atexit.register(gc.freeze)
    from repro_pipelines import cli

    cli.main()


if __name__ == "__main__":
    main()
