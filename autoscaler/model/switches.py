"""Reads annotations that say true or false, in any letter case.

Any other value is neither. So a permission asks `is_true`, a protection asks `not is_false`, and a misspelt value
leaves each on its safe side.
"""


def is_true(text: str) -> bool:
    return text.strip().lower() == "true"


def is_false(text: str) -> bool:
    return text.strip().lower() == "false"
