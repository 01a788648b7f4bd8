"""Where the course keeps its files, and how it writes them without ever leaving half of one."""

import os
import stat
import uuid
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def data_dir() -> Path:
    """The folder of recorded GPU results and of the real sample."""
    return _course_folder("data")


def notebooks_dir() -> Path:
    """The folder of the original lessons. Learners work on the copies that `fa-course lab` makes."""
    return _course_folder("notebooks")


def cache_dir() -> Path:
    """This user's folder for whatever can be rebuilt, created on first use. `FA_COURSE_CACHE` moves it."""
    folder = Path(os.environ.get("FA_COURSE_CACHE") or platformdirs.user_cache_path("fa_course", appauthor=False))
    folder = folder.expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write a file so that a crash, Ctrl-C or a full disk leaves the old content or the new, and never a mixture.

    Text is written as UTF-8 with its line ends unchanged. Missing folders are created.
    """
    target = Path(os.path.realpath(path))  # through a link, so that the link survives
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give the name of a file.")
    payload = content.encode("utf-8") if isinstance(content, str) else content
    if target.exists() and not target.is_file():  # a pipe or a device is written to, never replaced
        target.write_bytes(payload)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(payload)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _course_folder(name: str) -> Path:
    """A wheel carries its copy inside the package; a checkout has the folder at its top level."""
    shipped = _PACKAGE / "shipped" / name
    return shipped if shipped.is_dir() else _PACKAGE.parent / name
