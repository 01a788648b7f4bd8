"""`fa-course grade`: runs learners' notebooks, and reports what the checker said. Also an instructor's own tasks."""

from .marks import Mark, as_csv, as_table, find_notebooks, grade_all, printable

__all__ = ["Mark", "as_csv", "as_table", "find_notebooks", "grade_all", "printable"]
