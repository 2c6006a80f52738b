"""This package keeps clusters within size limits. Start at fit.py; docs/internals/sizes.md explains the method."""
