"""The README and docs/: their examples run, their links lead somewhere, and their figures are those in data/."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest

import fa_course as fa

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name_of(path):
    return path.relative_to(ROOT).as_posix()


def text_of(path):
    if path.suffix == ".ipynb":
        return "\n\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    return path.read_text(encoding="utf-8")


def examples(page):
    return [code for language, code in FENCE.findall(text_of(page)) if language == "python"]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_the_examples_run(page, tmp_path, monkeypatch):
    script = "\n\n".join(examples(page))
    if "transformers" in script:
        pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples.py").write_text(script, encoding="utf-8")
    try:
        runpy.run_path(str(tmp_path / "examples.py"))
    except OSError as error:
        if "huggingface.co" not in str(error):
            raise
        pytest.skip("needs a network, to download the model")


@pytest.mark.parametrize("page", PAGES + LESSONS, ids=name_of)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "code", FENCE.sub("", text_of(page)))
    prose = re.sub(r"^    .*", "", prose, flags=re.MULTILINE)  # indented code
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link


def test_each_lesson_links_to_its_neighbours_and_is_in_the_syllabus():
    numbers = [re.match(r"(\d\d[a-z]?)_", lesson.name)[1] for lesson in LESSONS]
    assert numbers[0] == "00" and len(set(numbers)) == len(numbers)
    for earlier, later in zip(LESSONS, LESSONS[1:], strict=False):
        assert f"→]({later.name})" in text_of(earlier) and f"]({earlier.name})" in text_of(later)
    assert all(f"]({name_of(page)})" in text_of(ROOT / "README.md") for page in LESSONS + PAGES[1:])


def test_every_public_name_is_documented():
    assert [name for name in fa.__all__ if f"fa.{name}" not in text_of(ROOT / "docs" / "api.md")] == []


def test_the_figures_are_those_in_data():
    tool = runpy.run_path(str(ROOT / "tools" / "write_figures.py"))
    for page in tool["PAGES"]:
        assert tool["PLACE"].search(text_of(page))
        assert text_of(page) == tool["refreshed"](text_of(page)), "run python tools/write_figures.py"
