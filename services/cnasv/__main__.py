"""Runs the command line as `python -m cnasv`."""

from cnasv.cli.main import main

main()
