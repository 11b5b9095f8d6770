"""Container images, from the spellings of other schedulers to Apptainer's."""

import re

from jobtrail.events.errors import Invalid

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_FETCHED = ("docker", "oras", "library", "shub", "http", "https")
_FILES = (".sif", ".simg", ".sqsh", ".squashfs")


def is_address(image: str) -> bool:
    return _SCHEME.match(image) is not None


def is_path(image: str) -> bool:
    """For a spelling in which a bare name is that of an image in a registry."""
    return not is_address(image) and (image.startswith(("/", ".")) or image.endswith(_FILES))


def path_or_address(text: str) -> str:
    """Raises Invalid for an address that Apptainer cannot fetch."""
    if text.startswith("file:///"):
        return text.removeprefix("file://")
    if (scheme := _SCHEME.match(text)) and scheme[1] not in _FETCHED:
        known = ", ".join(f"{name}://" for name in _FETCHED)
        raise Invalid(f"an image cannot be fetched from {scheme[0][:80]}; give a path, or one of {known}")
    if scheme and (scheme[0] == text or re.search(r"\s", text)):
        raise Invalid(f"{text[:80]!r} is not the address of an image")
    return text


def in_registry(text: str) -> str:
    """The address of an image that is named as Docker would, like `debian:13`."""
    return path_or_address(text if is_address(text) else f"docker://{text}")
