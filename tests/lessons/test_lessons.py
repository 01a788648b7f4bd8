"""Every lesson stands up to a learner's edits. See docs/writing-lessons.md."""

import lesson_edits
import lesson_lints
import nbformat
import pytest

from fa_course.paths import notebooks_dir

NOTEBOOKS = {path: nbformat.read(path, as_version=4) for path in sorted(notebooks_dir().glob("*.ipynb"))}


def check_lints(self):
    faults = lesson_lints.faults(NOTEBOOKS[self.path], self.path)
    assert not faults, "\n".join(faults)


def check_edits(self):
    edits = lesson_edits.edits_of(self.path)
    assert len(edits) >= 3, f"declare at least three edits in tests/lessons/edits/{self.path.stem}.toml"
    faults = lesson_edits.faults(NOTEBOOKS[self.path], edits)
    assert not faults, "\n".join(faults)


# A class for each lesson, because xdist's `loadscope` would give one worker the whole of a parametrized test.
for lesson in NOTEBOOKS:
    members = {"path": lesson, "test_lints": check_lints, "test_edits_and_reruns": check_edits}
    globals()[f"Test_{lesson.stem}"] = type(f"Test_{lesson.stem}", (), members)


@pytest.mark.parametrize("file", sorted(lesson_edits.EDITS.glob("*.toml")), ids=lambda file: file.stem)
def test_declared_edits_belong_to_a_lesson(file):
    assert file.stem in [path.stem for path in NOTEBOOKS]
