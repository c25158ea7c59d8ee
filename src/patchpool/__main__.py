"""`python -m patchpool`."""

from patchpool.cli import main

if __name__ == "__main__":
    main()
