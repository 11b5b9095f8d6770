"""Who can use the files of an archive."""

import os
import stat

import pytest

from jobtrail.events.transport.archive import Archive, drafted


@pytest.mark.parametrize(("of_folder", "of_file"), [(0o700, 0o600), (0o750, 0o640), (0o2770, 0o660), (0o777, 0o660)])
@pytest.mark.parametrize("umask", [0, 0o077])
def test_a_file_has_the_rights_of_the_folders_owner_and_group_whatever_the_umask(tmp_path, of_folder, of_file, umask):
    tmp_path.chmod(of_folder)
    before = os.umask(umask)
    try:
        with drafted(tmp_path / "file") as draft:
            draft.write_text("arguments")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [of_file]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_writes_belongs_to_the_folders_owner(tmp_path):
    os.chown(tmp_path, 4001, 4002)
    with drafted(tmp_path / "file") as draft:
        draft.write_text("arguments")
    status = (tmp_path / "file").stat()
    assert (status.st_uid, status.st_gid) == (4001, 4002)


def test_an_archive_is_readable_once_it_has_a_segment(tmp_path):
    archive = Archive(tmp_path / "archive")
    assert not archive.is_readable()
    archive.folder.mkdir()
    (archive.folder / "lock").touch()
    assert not archive.is_readable()
    archive.new_segment(1, 2).path.touch()
    assert archive.is_readable()
