"""Serving models of the zoo."""

from layerzoo.serving.selection import select
from layerzoo.serving.server import Server
from layerzoo.serving.tf_serving import BINARY, IMAGE

__all__ = ["BINARY", "IMAGE", "Server", "select"]
