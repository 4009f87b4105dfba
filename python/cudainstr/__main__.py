"""`python -m cudainstr` is the command."""

from _cudainstr.command import main

main()
