"""`python -m eventcone` is the `eventcone` command."""

from eventcone.cli import main

if __name__ == "__main__":
    main()
