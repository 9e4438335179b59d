"""Benchmarks. Run `python -m tests.benchmarks --help` on an idle machine."""
