import os

import pytest

from fa_course import paths


def test_text_is_written_as_utf8_with_its_own_line_ends(tmp_path):
    target = tmp_path / "new" / "file.txt"
    paths.write_atomically(target, "µs\nline\r\n")
    assert target.read_bytes() == b"\xc2\xb5s\nline\r\n"


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch, failing):
    def disk_is_full(*_):
        raise OSError("No space left on device")

    paths.write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, failing, disk_is_full)
    with pytest.raises(OSError, match="No space"):
        paths.write_atomically(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and permissions")
def test_links_and_permissions_survive_a_write(tmp_path):
    (tmp_path / "file").touch(mode=0o600)
    (tmp_path / "link").symlink_to(tmp_path / "file")
    paths.write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_the_cache_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.setenv("FA_COURSE_CACHE", str(tmp_path / "elsewhere"))
    assert paths.cache_dir() == tmp_path / "elsewhere" and paths.cache_dir().is_dir()
