"""A folder of lessons that the release made upgrades with nothing lost."""

import json
from pathlib import Path

from fa_course import progress, syllabus
from fa_course.cli.lab import lab

HERE = Path(__file__).parent
HASHES = {  # as the release recorded them: the last one without its solution
    "14_padded": "bad862898f2cb267d5a78d6922ad4f419ef6856c5b69d2272d51ba9b3fcae70f",
    "19_tensor_cores": "c4d42ec16068e84dd27d50ccb1ebdcfee8962fab9238eaa4a932eaff0df71758",
    "27_rope": "ddaa0e993cf089e3dc3664106b7b13b76a61ee8e122366778616edcd46ae2a11",
}


def test_edits_and_passes_are_kept_and_lessons_that_were_only_run_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / ".jupyter"))
    notebooks = {name: json.loads((HERE / "notebooks" / f"{name}.json").read_bytes()) for name in HASHES}
    rope = notebooks["27_rope"]
    rope["cells"] = [cell for cell in rope["cells"] if "solution" not in cell["metadata"].get("tags", [])]
    exercise = next(lesson for lesson in syllabus.lessons() if lesson.file == "14_padded.ipynb").exercises[0]
    answer = next(cell for cell in notebooks["14_padded"]["cells"] if "skeleton" in cell["metadata"].get("tags", []))
    verdict = {"output_type": "display_data", "metadata": {}, "data": {"text/plain": [f"{exercise}: passed\n"]}}
    answer.update(source="my_answer()", outputs=[verdict])
    for name, notebook in notebooks.items():
        (tmp_path / f"{name}.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
    record = {"solutions": False, "hashes": {f"{name}.ipynb": digest for name, digest in HASHES.items()}}
    (tmp_path / ".fa_course.json").write_text(json.dumps(record), encoding="utf-8")

    for _ in range(2):
        lab(tmp_path, copy_only=True)
        now = {name: json.loads((tmp_path / f"{name}.ipynb").read_bytes()) for name in HASHES}
        assert [now[name] == notebooks[name] for name in HASHES] == [True, False, False]
        assert "<summary>Solution" not in str(now["19_tensor_cores"])
        assert progress.read(tmp_path).passed == {exercise}
