"""Compiles the rules of an event type into one Python function, with no loop over its fields.

Such a function only accepts. What it does not accept goes to the plain check in `validation`, which
alone refuses and words the error. So it must leave the given event as it was, iterators included.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from fabriclog.schemas.ids import INT64_LIMIT
from fabriclog.schemas.model import (
    ENVELOPE_FIELDS,
    EVENT_TYPES,
    NAME_LENGTH_MAX,
    RULES,
    Event,
    Integer,
    Kind,
    ListOf,
    Rule,
)

Validator = Callable[[Any], Any]
CompiledCheck = Callable[[dict[str, Any]], tuple[Event, bool] | None]
"""Gives the checked event and whether it may be too large. Else it gives None, or raises."""

_FUNCTION = """
def check(given):
    if not known.issuperset(given):
        return None
    event, is_large = given.copy(), False
{fields}
    return event, is_large
"""
_REQUIRED = """
    value = event.get({field!r})
    if value is None:
        return None
{branches}"""
_OPTIONAL = """
    if {field!r} not in event:
        pass
    elif (value := event[{field!r}]) is None:
        del event[{field!r}]
{branches}"""
_BRANCH = """\
    elif {condition}:
        event[{field!r}] = value = {conversion}
        if type(value) is not int and may_be_large({field!r}, value):
            is_large = True
"""
_GIVE_UP = """\
    else:
        return None
"""


def compile_check(
    type_name: str,
    validator_of: Callable[[Rule], Validator],
    may_be_large: Callable[[str, object], bool],
) -> CompiledCheck:
    """The check of a dict that has this type. Values that are not plain go to their validators."""
    spec = EVENT_TYPES[type_name]
    fields = [field for field in (*spec.fields, *ENVELOPE_FIELDS) if field != "type"]
    known = frozenset((*fields, "type"))
    names: dict[str, Any] = {"known": known, "may_be_large": may_be_large, "Collection": Collection}
    steps = []
    for field in fields:
        rule = RULES[field]
        names[f"check_{field}"] = validator_of(rule)
        if isinstance(rule, ListOf):
            names[f"check_item_of_{field}"] = validator_of(rule.item)
        step = _REQUIRED if field in spec.required else _OPTIONAL
        steps.append(step.format(field=field, branches=_branches(field, rule)))
    source = _FUNCTION.format(fields="".join(steps))
    exec(compile(source, f"<check of {type_name}>", "exec"), names)
    check: CompiledCheck = names["check"]
    return check


def _branches(field: str, rule: Rule) -> str:
    """The code for a `value` that is not null."""
    branch = partial(_BRANCH.format, field=field, conversion=f"check_{field}(value)")
    if not isinstance(rule, ListOf):
        return branch(condition=f"not ({_plain_test(rule, 'value') or False})")
    # Any other iterable may be good for one pass only.
    code = branch(condition="type(value) is list or isinstance(value, Collection)") + _GIVE_UP
    if not rule.is_set and (test := _plain_test(rule.item, "item")):
        items = f"[item if {test} else check_item_of_{field}(item) for item in value]"
        return branch(condition="type(value) is list", conversion=items) + code
    return code


def _plain_test(rule: Rule, name: str) -> str | None:
    """An expression that holds only for values that pass the rule's validator unchanged."""
    if rule is Kind.BLOCK:
        rule = Integer(-INT64_LIMIT)
    if isinstance(rule, Integer):
        return f"type({name}) is int and {rule.low} <= {name} < {rule.limit}"
    if rule is Kind.NAME or rule is Kind.TEXT:
        return f"type({name}) is str and 0 < len({name}) <= {NAME_LENGTH_MAX} and {name}.isascii()"
    return None
