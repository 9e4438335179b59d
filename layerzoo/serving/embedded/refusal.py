"""The error that a client gets."""

from collections.abc import Iterable

from grpc import StatusCode

from layerzoo.errors import abridge, unknown

# Messages quote the client's own text, and gRPC drops a status of more than 8 KiB.
_MOST_NAME_CHARACTERS, _MOST_MESSAGE_CHARACTERS = 100, 600


class Refusal(Exception):
    """A request that gets no answer, with the code that TF Serving gives for it."""

    def __init__(self, message: object, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        printable = str(message)[:_MOST_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        super().__init__(printable)
        self.code = code


def refuse_unknown(
    what: str, name: str, known: Iterable[str], code: StatusCode = StatusCode.INVALID_ARGUMENT
) -> Refusal:
    return Refusal(unknown(what, name[:_MOST_NAME_CHARACTERS], known), code)


def check_input_names(given: Iterable[str], needed: Iterable[str]) -> None:
    for name in sorted(set(given).difference(needed)):
        raise refuse_unknown("input", name, needed)
    if missing := sorted(set(needed).difference(given)):
        raise Refusal(f"Missing input: {abridge(map(repr, missing))}. Every input is needed.")
