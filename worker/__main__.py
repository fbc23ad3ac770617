"""`python -m worker` is the `cmdrift` command."""

from worker.cli import main

if __name__ == "__main__":
    main(prog_name="cmdrift")
