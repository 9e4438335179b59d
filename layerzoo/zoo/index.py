"""What a zoo records about one name: the numbers it has issued, and its aliases."""

from collections.abc import Collection

import msgspec

from layerzoo.errors import LayerzooError, unknown
from layerzoo.zoo.names import LATEST, Ref, is_alias, is_version

INDEX = "index.json"


class Index(msgspec.Struct):
    """The file `NAME/index.json`.

    Attributes:
        issued: The digest of every version there ever was, so that no number is used twice.
        versions: Those that exist, for readers that cannot list a folder.
    """

    issued: dict[int, str] = {}
    versions: list[int] = []
    aliases: dict[str, int] = {}

    @classmethod
    def decode(cls, content: bytes, where: object) -> Index:
        try:
            index = msgspec.json.decode(content, type=cls)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise LayerzooError(
                f"{where} is damaged ({error}). Restore it from a backup."
            ) from None
        if not all(map(is_alias, index.aliases)) or not all(
            is_version(str(v)) for v in index.versions
        ):
            raise LayerzooError(
                f"{where} holds an invalid alias or version. Restore it from a backup."
            )
        return index

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1)

    def aliases_of(self, version: int) -> list[str]:
        return sorted(alias for alias, target in self.aliases.items() if target == version)

    def select(self, name: str, selector: str, present: Collection[int]) -> Ref:
        """The version that follows an `@`."""
        version = int(selector) if is_version(selector) else self.aliases.get(selector)
        if selector == LATEST:
            version = max(present)
        if version is None or version not in present:
            raise unknown(f"version of {name}", selector, [*map(str, present), *self.aliases])
        return Ref(name, version)
