"""How views and pictures reach a notebook or a file."""

import io

import matplotlib
import nbformat
import numpy as np
from nbclient import NotebookClient
from PIL import Image

import fa_course as fa


def test_everything_shows_once_and_in_order():
    cells = [
        "import fa_course as fa\npicture = fa.show.attention_map([[1.0]])\nprint('between')\nfa.show.table([[1]])",
        "fa.show.attention_map([[1.0]])",
        "picture",
        "with fa.show.figure('Mine', alt='A line') as ax:\n    ax.plot([1, 2])",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, kernel_name="python3", timeout=300, startup_timeout=300).execute()
    outputs = [[output for output in cell.outputs if output.get("name") != "stderr"] for cell in notebook.cells]
    texts = [[output.get("text") or output.data["text/plain"] for output in cell] for cell in outputs]
    described = ["<Picture>", f"Figure: {fa.show.attention_map([[1.0]]).alt}"]
    assert texts == [[*described, "between\n", "1"], described, described, ["<Picture>", "Figure: A line"]]
    assert outputs[3][0].metadata["image/png"]["alt"] == "A line" and "image/png" in outputs[3][0].data


def test_a_picture_is_small_and_opaque_whatever_the_readers_style(tmp_path):
    with matplotlib.rc_context({"figure.facecolor": "black", "savefig.transparent": True}):
        picture = fa.show.matrices(fa.show.Matrix("Q", (16, 16), np.s_[:4]), title="Queries")
        picture.save(tmp_path / "q.png")
        picture.save(tmp_path / "q.svg")
        assert matplotlib.rcParams["figure.facecolor"] == "black"
    png = (tmp_path / "q.png").read_bytes()
    image = Image.open(io.BytesIO(png)).convert("RGBA")
    colours = {f"#{bytes(colour[:3]).hex()}" for _, colour in image.getcolors()}
    assert len(png) < 20_000 and image.getpixel((0, 0)) == (255, 255, 255, 255)
    assert fa.show.colour("q", 0.9) in colours
    assert b"<svg" in (tmp_path / "q.svg").read_bytes()
