"""`fa-course lab` copies the lessons, and never costs a learner their work."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from fa_course import workspace
from fa_course.workspace import RECORD, copy_lessons

NAMES = ["00_first.ipynb", "01_second.ipynb", "02_third.ipynb"]


def release(source, version):
    """Write the lessons of one version of the course."""
    source.mkdir(exist_ok=True)
    for name in NAMES:
        cells = [
            new_markdown_cell(f"# {name}, version {version}: √d"),
            new_markdown_cell("the folded answer", metadata={"tags": ["solution"]}),
            new_code_cell("the_coded_answer()", metadata={"tags": ["other", "solution"]}),
            new_code_cell("your_turn()", metadata={"tags": ["exercise"]}),
        ]
        nbformat.write(new_notebook(cells=cells), source / name)


def text(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture
def source(tmp_path):
    release(tmp_path / "course", 1)
    return tmp_path / "course"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my lessons" / "größe"


def test_the_first_run_copies_everything_but_checkpoints_and_the_second_nothing(source, folder):
    (source / ".ipynb_checkpoints").mkdir()
    (source / ".ipynb_checkpoints" / "old.ipynb").write_bytes(b"{}")
    assert copy_lessons(folder, source=source).added == NAMES
    for name in NAMES:
        copy, original = (nbformat.read(place / name, as_version=4) for place in (folder, source))
        assert [cell.source for cell in copy.cells] == [cell.source for cell in original.cells]
    again = copy_lessons(folder, source=source)
    assert again.added == again.updated == again.kept == []


def test_an_upgrade_replaces_only_what_the_learner_left_alone(source, folder):
    copy_lessons(folder, source=source)
    (folder / NAMES[0]).write_bytes(b"my work")
    (folder / NAMES[2]).unlink()
    assert copy_lessons(folder, source=source).outdated == []
    release(source, 2)
    for updated in (NAMES[1:], []):
        result = copy_lessons(folder, source=source)
        assert (result.kept, result.outdated, result.updated) == (NAMES[:1], NAMES[:1], updated)
    assert text(folder / NAMES[0]) == "my work"
    assert "version 2" in text(folder / NAMES[1])


@pytest.mark.parametrize("record", [None, b"", b'{"solutions": true, "hash', b"[]", b'{"hashes": 3}', b"\xff\xfe\0"])
def test_a_lost_or_damaged_record_loses_no_work(source, folder, record):
    copy_lessons(folder, source=source)
    (folder / NAMES[0]).write_bytes(b"my work")
    (folder / RECORD).unlink()
    if record is not None:
        (folder / RECORD).write_bytes(record)
    assert copy_lessons(folder, source=source).kept == NAMES[:1]
    release(source, 2)
    assert copy_lessons(folder, source=source).updated == NAMES[1:]
    assert text(folder / NAMES[0]) == "my work"


@pytest.mark.parametrize("writes_before_the_crash", [0, 1, 2, 3])
def test_an_interrupted_upgrade_is_finished_by_the_next_run(source, folder, monkeypatch, writes_before_the_crash):
    copy_lessons(folder, source=source)
    release(source, 2)
    write, writes = workspace.write_atomically, []

    def crashing_write(path, content):
        if len(writes) == writes_before_the_crash:
            raise KeyboardInterrupt
        writes.append(write(path, content))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workspace, "write_atomically", crashing_write)
        copy_lessons(folder, source=source)
    (folder / NAMES[0]).write_bytes(b"my work")
    assert copy_lessons(folder, source=source).kept == NAMES[:1]
    assert text(folder / NAMES[0]) == "my work"
    assert all("version 2" in text(folder / name) for name in NAMES[1:])


def test_no_solutions_drops_the_tagged_cells_and_the_folder_remembers(source, folder):
    copy_lessons(folder, source=source)
    assert copy_lessons(folder, source=source, solutions=False).updated == NAMES
    assert copy_lessons(folder, source=source).updated == []
    notebook = nbformat.read(folder / NAMES[0], as_version=4)
    assert [cell.source for cell in notebook.cells] == [f"# {NAMES[0]}, version 1: √d", "your_turn()"]
    copy_lessons(folder, source=source, solutions=True)
    assert "the folded answer" in text(folder / NAMES[0])


def test_the_originals_and_files_are_refused_as_the_folder(source, tmp_path):
    for folder in (source, source / "inside"):
        with pytest.raises(ValueError, match="original lessons"):
            copy_lessons(folder, source=source, solutions=False)
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="is a file"):
        copy_lessons(tmp_path / "file", source=source)
    assert sorted(path.name for path in source.iterdir()) == NAMES


def test_copies_start_unrun_and_only_edits_count_as_changes(source, folder):
    def run(path):
        notebook = nbformat.read(path, as_version=4)
        notebook.cells[-1].update(execution_count=1, outputs=[nbformat.v4.new_output("stream", text="the output")])
        notebook.cells.append(new_code_cell(""))  # as Shift+Enter adds at the end
        nbformat.write(notebook, path)

    run(source / NAMES[0])
    copy_lessons(folder, source=source)
    assert "the output" not in text(folder / NAMES[0])
    run(folder / NAMES[0])
    (folder / NAMES[1]).write_text(text(folder / NAMES[1]).replace("your_turn", "my_turn"), encoding="utf-8")
    assert copy_lessons(folder, source=source).kept == NAMES[1:2] and "the output" in text(folder / NAMES[0])
    release(source, 2)
    assert copy_lessons(folder, source=source).updated == NAMES[::2]


def test_no_solutions_holds_after_a_kill(source, folder, monkeypatch):
    write, alive = workspace.write_atomically, [True, True]
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(workspace, "write_atomically", lambda *args: alive.pop() and write(*args))
        copy_lessons(folder, source=source, solutions=False)
    assert not copy_lessons(folder, source=source).solutions
    assert not any("answer" in text(folder / name) for name in NAMES)


def test_each_hint_gets_a_read_only_cell_of_its_own(folder):
    copy_lessons(folder)
    notebook = nbformat.read(folder / "08_shared_tiles.ipynb", as_version=4)
    nbformat.validate(notebook)
    hints = [cell for cell in notebook.cells if "<summary>Hint" in cell.source]
    assert len(hints) > 1 and all(cell.source.count("<details>") == 1 and not cell.metadata.editable for cell in hints)
