"""Coming back: what has passed, and where to carry on."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import fa_course as fa
from fa_course import contents, progress, syllabus
from fa_course.cli import lab
from fa_course.cli.progress import progress as print_progress
from fa_course.exercises import catalogue
from fa_course.workspace import copy_lessons

LESSONS = syllabus.lessons()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    copy_lessons(tmp_path / "lessons")
    monkeypatch.chdir(tmp_path / "lessons")
    return tmp_path / "lessons"


def opened_by_lab(folder, monkeypatch):
    opened = []
    monkeypatch.setattr(lab, "serve", lambda _, lesson, *__: opened.append(lesson))
    lab.lab(folder)
    return opened[0]


def test_only_a_pass_is_recorded_and_it_is_shown_in_both_places(folder, capsys):
    task = catalogue.find("nearest")
    fa.exercise("nearest").check(task.load(task.skeleton))
    assert not progress.read(folder).passed
    fa.exercise("nearest").check(task.load(task.solution))
    print_progress()
    printed = capsys.readouterr().out
    assert "nearest (passed)" in printed and "Carry on with 09" in printed and "Registers (needs Shared" in printed
    assert "`nearest` **passed**" in (folder / contents.PAGE).read_text(encoding="utf-8")


def test_lab_opens_the_lesson_that_was_saved_last(folder, monkeypatch):
    assert opened_by_lab(folder, monkeypatch) == LESSONS[0].file
    for lesson, age in ((LESSONS[7], 60), (LESSONS[4], 30)):
        with (folder / lesson.file).open("ab") as file:
            file.write(b"\n")
        os.utime(folder / lesson.file, (time.time() - age,) * 2)
    assert opened_by_lab(folder, monkeypatch) == LESSONS[4].file


def test_passes_at_the_same_moment_are_all_kept(folder):
    names = [lesson.exercises[0] for lesson in LESSONS[:8]]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(progress.note_pass, names))
    assert progress.read(folder).passed == set(names)


@pytest.mark.parametrize("stored", [b"", b'{"version": 1, "pas', b"[]", b'{"version": 1, "passed": 3}', b"\xff\xfe"])
def test_a_damaged_file_is_started_again(folder, stored):
    (folder / progress.FILE).write_bytes(stored)
    progress.note_pass("nearest")
    assert progress.read(folder).passed == {"nearest"}


def test_a_file_from_an_editor_or_a_fast_clock_keeps_its_passes(folder):
    stored = '{"version": 1.0,\r\n"passed": ["smooth"], "lesson": "00_first_kernel.ipynb", "time": 1e12}'
    (folder / progress.FILE).write_text(stored, encoding="utf-8-sig")
    progress.note_pass("nearest")
    found = progress.read(folder)
    assert found.passed == {"smooth", "nearest"} and found.lesson != LESSONS[0].file


def test_a_later_version_and_a_learners_own_page_are_left_alone(folder, monkeypatch):
    (folder / contents.PAGE).write_bytes(b"mine")
    progress.note_pass("nearest")
    (folder / progress.FILE).write_bytes(b'{"version": 2}')
    progress.note_pass("nearest")
    assert opened_by_lab(folder, monkeypatch) == LESSONS[0].file
    assert [(folder / name).read_bytes() for name in (progress.FILE, contents.PAGE)] == [b'{"version": 2}', b"mine"]
    with pytest.raises(ValueError, match="version 2"):
        print_progress()


def test_a_read_only_folder_opens_and_its_exercises_run(folder, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "replace", refuse)  # root ignores a folder's permissions
    progress.note_pass("nearest")
    assert opened_by_lab(folder, monkeypatch) == LESSONS[0].file


def test_nothing_is_written_outside_a_folder_of_lessons(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    progress.note_pass("nearest")
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError, match="fa-course lab"):
        print_progress()
