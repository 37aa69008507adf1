"""Files are written whole or not at all, and no more open than their sources."""

import errno
import os

import pytest

from juece import JueceError
from juece.files import replacing, write


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write(path := tmp_path / "kept.json", "old")
    with pytest.raises(JueceError, match=r"kept\.json was not written"), replacing(path) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_name_that_was_taken_meanwhile_is_left_alone(tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(JueceError, match="File exists"), replacing(path, overwrite=False):
        path.write_text("theirs")
    assert path.read_text() == "theirs"


@pytest.mark.parametrize(
    ("modes", "expected"), [([], 0o644), ([0o666], 0o644), ([0o644, 0o640], 0o640), ([0o400, 0o644], 0o600)]
)
def test_a_file_is_no_more_open_than_any_source(tmp_path, modes, expected):
    sources = [tmp_path / str(mode) for mode in modes]
    for source, mode in zip(sources, modes, strict=True):
        source.touch()
        source.chmod(mode)
    before = os.umask(0o022)
    write(tmp_path / "out", "text", sources)
    os.umask(before)
    assert (tmp_path / "out").stat().st_mode & 0o777 == expected


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    write(path, "text")
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_what_one_group_may_read_is_not_opened_to_another(tmp_path):
    (source := tmp_path / "source").touch(0o640)
    os.chown(source, -1, os.getegid() + 1)
    write(tmp_path / "out", "text", [source])
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600
