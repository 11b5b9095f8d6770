"""Makes and removes the scratch folders of jobs that leave nothing in them, as most do.

On a disk, those two steps are a quarter of what a very short job costs us. So while such jobs follow one another with
no pause, an empty folder is renamed from each to the next.
"""

# pathlib would cost every shepherd memory.
# ruff: noqa: PTH102, PTH104, PTH106, PTH108, PTH208

import os
import stat
from contextlib import suppress

from .messages import SCRATCH, Staging

_AS_MADE = stat.S_IFDIR | 0o700


class ScratchFolders:
    def __init__(self) -> None:
        self.is_busy = False
        """Whether the present job came as soon as the last had gone."""
        self._spare: str | None = None

    def make(self, folder: str) -> None:
        """Raises OSError."""
        spare, self._spare = self._spare, None
        if spare:
            with suppress(FileNotFoundError):  # a cleaner of temporary files has been by
                os.rename(spare, folder)
                return
        os.mkdir(folder, stat.S_IMODE(_AS_MADE))

    def remove_if_empty(self, folder: str, *, may_keep: bool) -> bool:
        """Whether it is gone, or is kept until the result is committed, in case the next job comes at once."""
        try:
            if may_keep and self.is_busy and os.lstat(folder).st_mode == _AS_MADE and not os.listdir(folder):
                self._spare = folder
            else:
                os.rmdir(folder)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def drop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            with suppress(OSError):
                os.rmdir(spare)


def remove_if_as_made(staging: Staging) -> bool:
    """Removes a private folder to which its job has added nothing, which spares a fork. Says whether it is gone."""
    try:
        os.rmdir(f"{staging.folder}/{SCRATCH}")
        for name in staging.files:
            os.unlink(f"{staging.folder}/{name}")
        os.rmdir(staging.folder)
    except OSError:
        return False
    return True


FOLDERS = ScratchFolders()
"""This shepherd's."""
