"""Jinja's expression syntax, evaluated over JSON values.

Jinja only parses. Even its sandbox lets a template loop or build a huge value, and a service runs
its tenants' templates, so the few operations that a request needs are evaluated here.
"""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from offtake.connectors.rest.values import (
    BadTemplate,
    Expression,
    Name,
    NullInText,
    Scope,
    as_text,
    dotted_name,
)
from offtake.documents import json
from offtake.model.names import suggest

Evaluate = Callable[[Scope], Any]

# A comment's marks are moved out of the way, since GraphQL text may hold {#.
_JINJA = Environment(keep_trailing_newline=True, comment_start_string="\0#")
_MAX_FILTERS = 5
_LITERAL = "To send {{ itself, write {{ '{{' }}."


class _Missing(BadTemplate):
    pass


def _text(value: object) -> str:
    if value is None:
        raise NullInText
    return as_text(value)


def _number(value: Any) -> Any:
    if type(value) not in (int, Decimal):
        raise TypeError
    return value


def _join(values: object, between: object = "") -> str:
    if not isinstance(values, list) or len(_text(between)) > 16:
        raise TypeError
    return _text(between).join(map(_text, values))


_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}
_COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
}
# Each with its most arguments. Null passes through all of them.
_FILTERS: dict[str, tuple[Callable[..., Any], int]] = {
    "int": (int, 0),
    "string": (as_text, 0),
    "lower": (lambda value: as_text(value).lower(), 0),
    "upper": (lambda value: as_text(value).upper(), 0),
    "tojson": (lambda value: json.dumps(value).decode(), 0),
    "join": (_join, 1),
}


def parse_template(source: str) -> list[str | Expression]:
    try:
        body = _JINJA.parse(source).body
        if not all(isinstance(statement, nodes.Output) for statement in body):
            raise BadTemplate("{% %} is not supported. Write {{ a if condition else b }}.")
        return [
            part.data if isinstance(part, nodes.TemplateData) else _expression(part)
            for output in body
            for part in output.iter_child_nodes()
        ]
    except (TemplateSyntaxError, RecursionError):
        detail = f"Not a valid template. Write it like {{{{ params.name }}}}. {_LITERAL}"
        raise BadTemplate(detail) from None


def _expression(node: nodes.Node) -> Expression:
    names: list[Name] = []
    # Each filter can multiply a value's size, so a long chain could exhaust memory.
    if len(list(node.find_all(nodes.Filter))) >= _MAX_FILTERS:
        raise BadTemplate(f"An expression takes at most {_MAX_FILTERS} filters.")
    compiled = _compile(node, names)

    def evaluate(scope: Scope) -> Any:
        try:
            return compiled(scope)
        except BadTemplate:
            raise
        except (TypeError, ValueError, ArithmeticError):
            spelled = ", ".join(map(dotted_name, names)) or "a value"
            raise BadTemplate(f"An expression does not suit the type of {spelled}.") from None

    return Expression(evaluate, tuple(names))


def _compile(node: nodes.Node | None, names: list[Name]) -> Evaluate:
    def inner(child: nodes.Node | None) -> Evaluate:
        return _compile(child, names)

    match node:
        case None | nodes.Name(name="null"):
            return lambda scope: None
        case nodes.Const(value=value):
            constant = Decimal(repr(value)) if isinstance(value, float) else value
            return lambda scope: constant
        case nodes.Name() | nodes.Getattr() | nodes.Getitem():
            names.append(name := _name(node))
            return lambda scope: _look_up(scope, name)
        case nodes.Neg():
            operand = inner(node.node)
            return lambda scope: 0 - _number(operand(scope))
        case nodes.Not():
            operand = inner(node.node)
            return lambda scope: not operand(scope)
        case nodes.Or():
            left, right = inner(node.left), inner(node.right)
            return lambda scope: left(scope) or right(scope)
        case nodes.And():
            left, right = inner(node.left), inner(node.right)
            return lambda scope: left(scope) and right(scope)
        case nodes.BinExpr() if node.operator in _ARITHMETIC:
            apply, left, right = _ARITHMETIC[node.operator], inner(node.left), inner(node.right)
            return lambda scope: apply(_number(left(scope)), _number(right(scope)))
        case nodes.Compare(ops=[other]) if other.op in _COMPARISONS:
            holds, left, right = _COMPARISONS[other.op], inner(node.expr), inner(other.expr)
            return lambda scope: holds(left(scope), right(scope))
        case nodes.Test(name="none", args=[]):
            operand = inner(node.node)
            return lambda scope: operand(scope) is None
        case nodes.Concat():
            parts = [inner(part) for part in node.nodes]
            return lambda scope: "".join(_text(part(scope)) for part in parts)
        case nodes.CondExpr():
            test, then, otherwise = inner(node.test), inner(node.expr1), inner(node.expr2)
            return lambda scope: then(scope) if test(scope) else otherwise(scope)
        case nodes.Filter(kwargs=[], dyn_args=None, dyn_kwargs=None):
            return _filter(node.name, inner(node.node), [inner(each) for each in node.args])
    raise BadTemplate(
        "Templates take names, text, numbers, + - * // ~, comparisons, if-else and filters."
    )


def _filter(name: str, operand: Evaluate, arguments: list[Evaluate]) -> Evaluate:
    if name == "default" and len(arguments) in (1, 2):

        def default(scope: Scope) -> Any:
            try:
                value = operand(scope)
            except _Missing:
                value = None
            # As in Jinja, a second argument extends it to every false value.
            absent = value is None or (not value and any(each(scope) for each in arguments[1:]))
            return arguments[0](scope) if absent else value

        return default
    if name not in _FILTERS or len(arguments) > _FILTERS[name][1]:
        raise BadTemplate(f"The filters are default(value), {', '.join(_FILTERS)}(separator).")
    apply = _FILTERS[name][0]
    return lambda scope: (
        None if (value := operand(scope)) is None else apply(value, *(a(scope) for a in arguments))
    )


def _name(node: nodes.Node) -> Name:
    match node:
        case nodes.Name():
            return (node.name,)
        case nodes.Getattr():
            return (*_name(node.node), node.attr)
        case nodes.Getitem(arg=nodes.Const(value=str() | int() as key)):
            return (*_name(node.node), key)
    raise BadTemplate("Reach into a value with .key, ['key'] or [0].")


def _look_up(scope: Scope, name: Name) -> Any:
    value: Any = scope
    for depth, key in enumerate(name):
        if value is None:
            break
        keys = range(len(value)) if isinstance(value, list) else value
        if not isinstance(keys, dict | range) or key not in keys:
            spelled = dotted_name(name[: depth + 1])
            near = suggest(str(key), keys) if isinstance(keys, dict) and depth == 1 else ""
            raise _Missing(f"There is no {spelled}.{near} If it is optional, add | default(null).")
        value = value[key]
    return value
