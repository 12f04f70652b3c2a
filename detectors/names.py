"""Labels keep their own type in Python, and have one spelling as text."""

from typing import TypeAlias

import numpy as np

Label: TypeAlias = str | bool | int | float


def name_of(label: object) -> str:
    """The name in configs, tables and messages. 1 and 1.0 are the same class."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)
