"""Numbers, as people and spreadsheets of any country write them."""

import re
from datetime import datetime
from decimal import Decimal

from fabriclog.schemas.errors import InvalidInput

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_SPACED = re.compile(r"[+-]?[0-9]{1,3}([ \xa0\u202f\u2009'\u2019_][0-9]{3})+([.,][0-9]+)?")
_GROUPED = {
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"),
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?"),
}
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_ROUNDED = re.compile(r"[+-]?[0-9][.,][0-9]{1,5}E\+[0-9]{2}")


def read_number(value: object, decimal_comma: bool) -> int | Decimal | None:
    """The number, or None for other text. `decimal_comma` allows for 1,5 and 1.000."""
    if type(value) is int or isinstance(value, Decimal):
        return value
    if not isinstance(value, str):
        return None
    if value.isascii() and value.isdigit() and len(value) < 20:
        return int(value)
    if decimal_comma and _EITHER.fullmatch(value):
        raise InvalidInput(
            f"{value!r} may have a decimal mark or a thousands separator: "
            "save the file without thousands separators, with commas between the columns"
        )
    if _ROUNDED.fullmatch(value) and int(value[-2:]) > len(value) - len("0.E+00"):
        raise InvalidInput(
            f"{value!r} has lost digits in a spreadsheet: save the column as plain numbers"
        )
    text = value.replace("\u2212", "-")
    if _SPACED.fullmatch(text):
        text = re.sub("[^-+0-9.,]", "", text)
    elif _GROUPED[","].fullmatch(text):
        text = text.replace(",", "")
    elif _GROUPED["."].fullmatch(text) and not _PLAIN.fullmatch(text):
        text = text.replace(".", "")
    text = text.replace(",", ".")
    return Decimal(text) if _PLAIN.fullmatch(text) else None


def without_float(name: str) -> str:
    """An id or a code without the `.0` that pandas adds in a column that has an empty cell."""
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def shown(value: object) -> str:
    """A value as an error quotes it."""
    text = str(value) if isinstance(value, Decimal | datetime) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
