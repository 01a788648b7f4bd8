"""How far estimates have been from measured times."""


def known_error(checked: bool = True) -> str:
    if not checked:
        return "Estimates for this GPU are scaled from its data sheet, and were never checked against it."
    return "Estimates can be off by a factor of 2: compare them only with other estimates."
