"""Derived features: arithmetic on named channels. The text is parsed, never executed."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, suggestion

Formula: TypeAlias = Callable[[Floats], Any]

_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_FUNCTIONS = {"abs": np.abs, "log": np.log, "sqrt": np.sqrt}
_LONGEST = 500


def parse(text: str, names: Sequence[str], place: str) -> Formula:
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
