"""The emulator's advice draws on all of CUDA. An exercise's keeps to what has been taught, or what the answer uses."""

import re
from typing import NamedTuple

from .verdict import Verdict


class Topic(NamedTuple):
    lesson: str  # that introduces it
    words: str  # a pattern for it, in advice and in an answer's names
    aside: str = ""  # a pattern for a clause about it, which a sentence can do without


SHUFFLES = Topic("04", r"shuffle|shfl")
BARRIERS = Topic("07", r"barrier|syncthreads|shared", r", with no barrier in between")
TOPICS = (
    Topic("07a", r"atomic", r", or combine the values with cuda\.atomic|, use cuda\.atomic,"),
    Topic("11", r"syncwarp", r"cuda\.syncwarp\(\) or "),
    SHUFFLES,
    BARRIERS,
    Topic("13", r"load16|store16"),
    Topic("18", r"\bmma\b|fragment|tensor.core"),
    Topic("21", r"copy_async|wait_copies"),
)
ONE_WRITER = (
    "Threads run in no fixed order, so give each element of the output to one thread, and let no other touch it."
)
COMBINE = (
    "If each lane holds a share of the result, combine the shares with shuffles, and let one lane store the total."
)


def keep_to_lesson(verdict: Verdict, lesson: str, used: set[str]) -> None:
    """Take what comes after `lesson` out of a verdict. `used` are the names in the answer."""
    later = [topic for topic in TOPICS if topic.lesson > lesson and not re.search(topic.words, " ".join(used))]
    if verdict.cause == "race" and BARRIERS in later:
        verdict.advice = ONE_WRITER if SHUFFLES in later else f"{ONE_WRITER} {COMBINE}"
    for topic in later:
        verdict.message = re.sub(topic.aside, "", verdict.message)
        sentences = re.split(r"(?<=[.?]) ", re.sub(topic.aside, "", verdict.advice))
        verdict.advice = " ".join(sentence for sentence in sentences if not re.search(topic.words, sentence))
