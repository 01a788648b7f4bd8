"""The progress bar in a real Jupyter kernel."""

from jupyter_client.manager import run_kernel

CELL = """
from fa_course.bench.suites.progress import progress
with progress(2) as bar:
    bar.describe("<b>")
    bar.advance()
"""


def test_the_bar_is_drawn_for_a_person_and_leaves_nothing_behind():
    def outputs(allow_stdin):
        messages = []
        reply = client.execute_interactive(CELL, allow_stdin=allow_stdin, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok"
        return [m["content"] for m in messages if m["msg_type"] not in ("status", "execute_input")]

    with run_kernel() as client:
        watched, headless = outputs(True), outputs(False)
    assert "1/2" in watched[-2]["data"]["text/html"] and "&lt;b&gt;" in watched[-2]["data"]["text/html"]
    assert watched[-1]["data"] == {"text/plain": ""} and len({m["transient"]["display_id"] for m in watched}) == 1
    assert headless == []
