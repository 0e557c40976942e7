"""`python -m pileflow` is the `pileflow` command."""

from pileflow.cli import main

if __name__ == "__main__":
    main()
