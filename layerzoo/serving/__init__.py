"""Serving models of the zoo."""

from layerzoo.serving.server import BINARY, IMAGE, Server, select

__all__ = ["BINARY", "IMAGE", "Server", "select"]
