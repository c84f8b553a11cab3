"""`python -m phased`."""

from phased.cli.main import main

main()
