"""Derived features: arithmetic on named channels. The text is parsed, never executed."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.frontend.step import Step

Formula: TypeAlias = Callable[[Floats], Any]

_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_FUNCTIONS = {"abs": np.abs, "log": np.log, "sqrt": np.sqrt}
_LONGEST = 500


def _parse(text: str, names: Sequence[str], place: str) -> Formula:
    """A function of a (channels, frames) array, whose rows have these `names`."""
    remedy = f"use up to {_LONGEST} characters of names, numbers, + - * / **, abs, log and sqrt"

    def build(node: ast.expr) -> Formula:
        match node:
            case ast.Name(id=name) | ast.Constant(value=str(name)):
                if name not in names:
                    raise InputError(f"{place}: {name!r} is not a channel; {suggestion(name, names)}")
                index = names.index(name)
                return lambda columns: columns[index]
            case ast.Constant(value=int(number) | float(number)):
                constant = float(number)
                return lambda columns: constant
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return applied(np.negative, operand)
            case ast.BinOp(left=left, op=symbol, right=right) if type(symbol) in _OPERATORS:
                return applied(_OPERATORS[type(symbol)], left, right)
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
                return applied(_FUNCTIONS[name], argument)
        raise InputError(f"{place}: {ast.unparse(node)!r} is not allowed; {remedy}")

    def applied(function: Callable[..., Any], *nodes: ast.expr) -> Formula:
        operands = [build(node) for node in nodes]
        return lambda columns: function(*(operand(columns) for operand in operands))

    try:
        if len(text) <= _LONGEST:
            return build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, OverflowError, RecursionError):
        pass
    raise InputError(f"{place}: {text[:60]!r} is not a formula; {remedy}")


class DerivedStep(Step):
    """It appends a column for each formula. A formula may use those before it."""

    def __init__(self, settings: Mapping[str, str], inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs)
        self._formulas: list[Formula] = []
        for name, text in settings.items():
            if name in self.outputs:
                raise InputError(f"front_end.derived: {name!r} is a channel already; choose another name")
            self._formulas.append(_parse(text, self.outputs, f"front_end.derived.{name}"))
            self.outputs += (name,)

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        columns = np.empty((len(self.outputs), len(x)))
        columns[: len(self.inputs)] = x.T
        with np.errstate(all="ignore"):  # what cannot be computed is missing or infinite, and is handled as such
            for at, formula in enumerate(self._formulas, len(self.inputs)):
                columns[at] = formula(columns)
        return columns.T.copy(), state
