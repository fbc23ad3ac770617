"""`python -m cmdrift_worker` is the `cmdrift` command."""

from cmdrift_worker.cli.main import main

if __name__ == "__main__":
    main(prog_name="cmdrift")
