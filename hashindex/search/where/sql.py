"""Reads a filter in the style of SQL's WHERE. Lark parses it, and nothing is evaluated as code."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_FILTER_CHARACTERS, MAX_FILTER_DEPTH
from hashindex.search.where.conditions import AllOf, AnyOf, Condition, IsNull, Unknown
from hashindex.search.where.operands import Operand
from hashindex.store import kinds

_GRAMMAR = r"""
?any: all ("or"i all)*
?all: factor ("and"i factor)*
?factor: "not"i factor                              -> negation
       | "(" any ")"
       | term COMPARISON term                       -> comparison
       | term [NOT] "in"i "(" (term ("," term)*)? ")" -> listed
       | term [NOT] "in"i name                      -> tagged
       | term [NOT] "between"i term "and"i term     -> between
       | term "is"i [NOT] "null"i                   -> is_null
       | name                                       -> flag
?term: name | NUMBER | TEXT | TRUE | FALSE | NULL | NAME TEXT -> typed
?name: NAME | QUOTED_NAME

NOT: "not"i
TRUE: "true"i
FALSE: "false"i
NULL: "null"i
COMPARISON: /<=|>=|<>|!=|==?|<|>/
NUMBER: /[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?(?![\w.])/
TEXT: /'[^']*(''[^']*)*'/
NAME: /[^\W\d]\w*/
QUOTED_NAME: /"[^"]*(""[^"]*)*"/ | /`[^`]*(``[^`]*)*`/
%ignore /\s+/
"""
_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_LONGEST_INTEGER = 400  # digits. A longer one is past every float, and slow to convert


def sql_condition(attributes: Mapping[str, str], text: str) -> Condition:
    return _read(tuple(attributes.items()), text)


@lru_cache(maxsize=16)
def _read(attributes: tuple[tuple[str, str], ...], text: str) -> Condition:
    if len(text) > MAX_FILTER_CHARACTERS:
        raise LimitError(
            f"the filter has {len(text):,} characters, and the limit is "
            f"{MAX_FILTER_CHARACTERS:,}; give a long list of values in a dict"
        )
    try:
        tree = _parser().parse(text)
    except (UnexpectedCharacters, UnexpectedToken) as error:
        at = error.pos_in_stream or 0
        has_ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        fault = "ends too soon" if has_ended else f"cannot be read from {text[at:]!r:.40}"
        raise InputError(
            f"the filter {text!r:.80} {fault}; write it as in SQL, such as "
            "year >= 2020 and (lang in ('de', 'fr') or 'news' in tags)"
        ) from None
    return _Binder(dict(attributes)).condition(tree, 0)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="any", parser="lalr", lexer="basic")


class _Binder:
    """Turns a syntax tree into a condition on an index's attributes."""

    def __init__(self, attributes: Mapping[str, str]) -> None:
        self._attributes = attributes

    def condition(self, tree: Any, depth: int) -> Condition:
        if depth > MAX_FILTER_DEPTH:
            raise LimitError(f"the filter is nested over {MAX_FILTER_DEPTH} deep; simplify it")
        rule, children = str(tree.data), tree.children
        if rule in ("any", "all", "negation"):
            parts = tuple(self.condition(child, depth + 1) for child in children)
            return ~parts[0] if rule == "negation" else (AnyOf if rule == "any" else AllOf)(parts)
        if rule == "comparison":
            left, sign, right = children
            if _is_name(right) and not _is_name(left):
                left, sign, right = right, _MIRRORED.get(sign, sign), left
            return _compared(self._operand(left), str(sign), _value(right))
        if rule == "flag":
            if (operand := self._operand(children[0])).kind not in (
                kinds.BOOL,
                kinds.INT,
                kinds.NULL,
            ):
                raise operand.mismatch(True)
            return ~operand.one_of([0])
        subject, is_negated, *others = children
        condition = self._test(rule, subject, others)
        return ~condition if is_negated else condition

    def _test(self, rule: str, subject: Any, others: list[Any]) -> Condition:
        if rule == "tagged":
            operand, tag = self._operand(others[0]), _value(subject)
            if operand.kind not in (kinds.TAGS, kinds.NULL):
                raise InputError(
                    f"attribute {operand.name!r} holds {operand.kind.holds}, not lists of tags; "
                    f"compare it with =, or write {operand.name} in (A, B)"
                )
            return Unknown() if tag is None else operand.one_of([tag])
        operand, values = self._operand(subject), list(map(_value, others))
        if rule == "is_null":
            return IsNull(operand.name)
        if rule == "between":
            return AllOf((_compared(operand, ">=", values[0]), _compared(operand, "<=", values[1])))
        return _among(operand, values)

    def _operand(self, term: Any) -> Operand:
        if not _is_name(term):
            raise InputError(
                f"the filter has {_value(term)!r:.60} where an attribute's name belongs; write a "
                'name bare or in "double quotes"'
            )
        return Operand(self._attributes, _unquoted(term) if term.type != "NAME" else str(term))


def _compared(operand: Operand, sign: str, value: Any) -> Condition:
    if value is None:
        return Unknown()
    match sign:
        case "=" | "==":
            return _among(operand, [value])
        case "!=" | "<>":
            return ~_among(operand, [value])
        case ">=" | "<":
            condition = operand.between(value, None)
        case _:
            condition = operand.between(None, value)
    return condition if sign.endswith("=") else ~condition


def _among(operand: Operand, listed: list[Any]) -> Condition:
    values = [value for value in listed if value is not None]
    if operand.kind == kinds.TAGS and values:
        raise operand.mismatch(values[0])
    condition = operand.one_of(values)
    return condition if len(values) == len(listed) else AnyOf((condition, Unknown()))


def _is_name(term: Any) -> bool:
    return isinstance(term, Token) and term.type in ("NAME", "QUOTED_NAME")


def _value(term: Any) -> Any:
    if isinstance(term, Tree):
        word, text = term.children
        if str(word).lower() not in ("date", "timestamp"):
            raise InputError(f"the filter has no comparison between {word} and {text}; add one")
        return _unquoted(text)
    if _is_name(term):
        raise InputError(
            f"the filter has the name {term:.60} where a value belongs; put text in 'single quotes'"
        )
    if term.type == "NUMBER":
        is_whole = term.lstrip("+-").isdigit() and len(term) <= _LONGEST_INTEGER
        return int(term) if is_whole else float(term)
    return _unquoted(term) if term.type == "TEXT" else _CONSTANTS[term.type]


def _unquoted(token: Any) -> str:
    return str(token[1:-1].replace(2 * token[0], token[0]))
