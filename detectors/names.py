"""Labels keep their own type in Python, and have one spelling as text."""

from typing import TypeAlias
from unicodedata import normalize

import numpy as np

Label: TypeAlias = str | bool | int | float


def name_of(label: object) -> str:
    """The name in configs, tables and messages. 1 and 1.0 are the same class."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def label_key(name: str) -> str:
    """What is left of a label without its case, spaces and full stop. A letter may be a class in each case."""
    key = "".join(normalize("NFKC", name).casefold().split()).rstrip(".")
    return key if len(key) > 1 and any(map(str.isalpha, key)) else name
