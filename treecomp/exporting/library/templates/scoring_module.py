"""Scores rows with the compiled model in the library beside this file. It needs only Python 3.8 or later.

Any number of threads may call it. It asks the library for its columns, so it serves a retrained one too.
For a quick start it avoids `json`, `functools` and `typing`, which take longer to import than all the rest.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import sys
from array import array
from ctypes import c_char, c_char_p, c_double, c_int, c_size_t, c_void_p
from math import isnan, nan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

library = ctypes.CDLL(os.path.join(os.path.dirname(os.path.abspath(__file__)), "$file_name"))


def _declare(name: str, result: Any, *parameters: Any) -> Any:
    function = getattr(library, "$prefix" + name)
    function.restype = result
    function.argtypes = parameters
    return function


def _declare_method(name: str, *option: Any) -> dict[str, Any]:
    """Return the functions that score, by the type code of their rows."""
    parameters = c_void_p, c_size_t, *option, c_int, c_void_p
    return {"d": _declare(name, c_int, *parameters), "f": _declare(f"{name}_float", c_int, *parameters)}


_FACTS = marshal.loads(bytes.fromhex(_declare("module_facts", c_char_p)().decode()))
if not _declare("supported", c_int)():
    raise ImportError(f"This CPU runs none of {_FACTS['targets']}. Export again, with a --march for it.")

feature_names = _FACTS["feature_names"]
members = _FACTS["members"]
metadata = _FACTS["metadata"]

_WIDTH = len(feature_names)
_CODINGS = _FACTS["codings"]  # By feature, for those with labels.
_OUT_OF_MEMORY, _INVALID_ARGUMENT = 1, 3  # Statuses. Any other but 0 is for a value that the model refuses.
_PREDICT = _declare_method("predict_each" if members else "predict")
_code_of_text = _declare("code", c_double, c_size_t, c_char_p)


def predict(rows: Any, *, raw_score: bool = False) -> Any:
    """Return each row's prediction, or a list where it has several. An ensemble gives one for each member.

    `rows` is a dict, a list of dicts or of lists, or an array. The result is a list, or an array for NumPy's.
    """
    return _score(_PREDICT, rows, raw_score, each_of=len(members))


def code(column: str, label: Any) -> float:
    """Return what a row holds for that label, for those who call the functions of `library`."""
    if column not in feature_names:
        raise ValueError(f"The model has no column {column!r}. See `feature_names`.")
    return _number(feature_names.index(column), label, has_name=True)


# Labels.


def _text(label: Any, numerals: dict[str, Any]) -> bytes:
    """Return a label or a key as the library's text. `numerals` has labels such as "007", by their number."""
    if not isinstance(label, str):
        if label + 1 == label:
            raise ValueError("such a float cannot tell a label from its neighbours. Give an int or text")
        numeral = str(int(label)) if label % 1 == 0 else repr(float(label))
        label = numerals.get(numeral, numeral)
        if label is None:
            raise ValueError("that number could be several labels. Give the label as text")
    if "\0" in label:
        raise ValueError("no label can have a NUL character. Remove it")
    return str.encode(label, errors="surrogatepass")


def _code(value: Any, feature: int, has_name: bool) -> Any:
    """Return the code of a value in a column that has labels."""
    coding = _CODINGS[feature]
    if value is None or value != value:
        return coding["none" if value is None else "nan"]
    is_number = not isinstance(value, str)
    if is_number and not has_name and not _FACTS["arrays_hold_labels"]:
        return value  # As to the trainer, it is a code already.
    if is_number and coding["hashed"] and value % 1:
        raise ValueError("its labels are text or whole numbers. Convert it as you did for training")
    found = _code_of_text(feature, _text(value, coding["numerals"]))
    is_unseen = isnan(found) or coding["lowest_unseen"] <= found <= coding["highest_unseen"]
    if is_unseen and coding["refuses_unseen"]:
        raise ValueError("training did not see that label, and the trainer has no answer for it. Correct it")
    if is_unseen and is_number and 0 <= value < coding["text_count"]:
        raise ValueError("its labels are text, and that number could be a code. Give the label")
    return found


class _Cache(dict):  # type: ignore[type-arg]
    """The latest results of `find(key, *arguments)`, by key."""

    def __init__(self, find: Any, *arguments: Any) -> None:
        self._find = find
        self._arguments = arguments

    def __missing__(self, key: Any) -> Any:
        if len(self) > 16_384:
            self.clear()
        self[key] = found = self._find(key, *self._arguments)
        return found


_CODES = {named: {each: _Cache(_code, each, named) for each in _CODINGS} for named in (False, True)}

# Rows.


def _number(feature: int, value: Any, has_name: bool) -> float:
    """Return what a row holds for any value, or raise an error that names its column."""
    try:
        number = _CODES[has_name][feature][value] if feature in _CODINGS else value
        return array("d", [nan if number is None else number])[0]
    except (TypeError, ArithmeticError):
        cause = f"it takes a {'label' if feature in _CODINGS else 'number'}, or None. Convert it"
    except ValueError as error:
        cause = str(error)
    raise ValueError(f"Column {feature_names[feature]!r} holds {value!r:.60}, but {cause}.")


def _numbers(values: list[Any], has_names: bool, type_code: str = "d") -> array[float]:
    """Return the numbers for the values of whole rows, which follow one another."""
    for feature in _FACTS["dropped"]:
        values[feature::_WIDTH] = [nan] * (len(values) // _WIDTH)
    try:
        numbers = [nan if value is None else value for value in values]
        for feature, codes in _CODES[has_names].items():
            numbers[feature::_WIDTH] = map(codes.__getitem__, values[feature::_WIDTH])
        return array(type_code, numbers)
    except (TypeError, ValueError, ArithmeticError):  # One at a time is slower, and names the column.
        return array(type_code, [_number(i % _WIDTH, value, has_names) for i, value in enumerate(values)])


def _has_names(row: Any) -> bool:
    return hasattr(row, "keys") or hasattr(row, "_asdict")


def _batch(rows: Any) -> Any:
    """Return a list of rows as it is, and put a single row in a list."""
    if type(rows) not in (list, tuple):
        return [rows]
    holds_values = rows and (isinstance(rows[0], str) or not hasattr(rows[0], "__len__"))
    return [rows] if holds_values else rows


def _named_values(rows: Any, names: Any) -> list[Any]:
    """Return each row's values for those columns, or raise an error that names one which it lacks."""
    try:
        return [row[name] for row in rows for name in names]
    except (LookupError, TypeError):
        values: list[Any] = []
    for row in rows:
        if not _has_names(row):
            raise ValueError(f"The row {row!r:.60} has no names for its values. Make every row a dict.")
        items = dict(row if hasattr(row, "keys") else row._asdict()).items()
        given = {feature_names[feature]: None for feature in _FACTS["dropped"]}
        given.update((str(key).replace(" ", _FACTS["space_in_names"]), value) for key, value in items)
        given.update((str(key), value) for key, value in items)
        for name in names:
            if name not in given:
                raise ValueError(f"A row lacks the column {name!r}. Give it, with None for a missing value.")
            values.append(given[name])
    return values


def _read_rows(rows: Any) -> array[float]:
    if rows and _has_names(rows[0]):
        return _numbers(_named_values(rows, feature_names), has_names=True)
    for row in rows:
        is_sequence = isinstance(row, (list, tuple, array)) or getattr(row, "ndim", None) == 1
        if _has_names(row) or not is_sequence or len(row) != _WIDTH:
            raise ValueError(f"{row!r:.60} is no list of {_WIDTH} values. Give only such lists, or dicts.")
    return _numbers([value for row in rows for value in row], has_names=False)


def _read_array(rows: Any) -> Any:
    """Return the array itself if the library can read it in place, or else a copy."""
    view: Any = memoryview(rows)
    is_flat = isinstance(rows, array) and len(rows) % _WIDTH == 0
    if not (is_flat or view.shape[-1:] == (_WIDTH,)) or view.ndim > 2 or view.format.startswith("T"):
        raise ValueError(f"The array has the shape {view.shape}. Give rows of {_WIDTH} plain numbers.")
    type_code = "f" if view.format == "f" and _FACTS["takes_float32"] else "d"
    if view.format != type_code or _FACTS["arrays_hold_labels"] or hasattr(rows, "mask") or not view.nbytes:
        values = [value for row in rows.tolist() for value in row] if view.ndim == 2 else rows.tolist()
        return _numbers(values, False, type_code)
    has_address = hasattr(rows, "ctypes") or not view.readonly
    return rows if view.c_contiguous and has_address else array(type_code, rows.tobytes())


# Scoring.


def _address(numbers: Any) -> Any:
    if isinstance(numbers, array):
        return numbers.buffer_info()[0]
    return numbers.ctypes.data if hasattr(numbers, "ctypes") else ctypes.byref(c_char.from_buffer(numbers))


def _score(method: Any, rows: Any, raw: bool, weights: Any = None, keys: Any = None, each_of: int = 0) -> Any:
    """Call a method. `keys` are members' indices. `each_of` counts the members, if each has results."""
    is_array = hasattr(rows, "tolist") and not _has_names(rows)
    source = _read_array(rows) if is_array else _read_rows(_batch(rows))
    numbers = memoryview(source)
    count = numbers.nbytes // numbers.itemsize // _WIDTH
    if keys is not None and len(keys) != count:
        raise ValueError(f"There are {len(keys)} keys for {count} rows. Give one for each.")
    outputs = _FACTS["raw_output_count" if raw else "output_count"]
    out = array("d", [0]) * ((each_of or 1) * count * outputs)

    def call(address: Any, first_row: int, count: int) -> Any:
        option = weights if keys is None else keys[first_row : first_row + count]
        options = () if option is None else (_address(option),)
        return method[numbers.format](address, count, *options, bool(raw), _address(out))

    status = call(_address(source), 0, count)
    if status == _OUT_OF_MEMORY:
        raise MemoryError
    if status == _INVALID_ARGUMENT:
        raise ValueError("A mean needs members with the same classes, and finite weights whose sum is not 0.")
    if status:
        raise _refusal(array(numbers.format, numbers.tobytes()), call)
    return _shaped(out, count, outputs, each_of, is_numpy=hasattr(rows, "ctypes"))


def _shaped(out: array[float], count: int, outputs: int, each_of: int, is_numpy: bool) -> Any:
    """Return the library's results by row: in lists, or in an array of NumPy's."""
    shape = [count, outputs] if outputs > 1 else [count]
    if each_of:  # The library gives the first member's results for all the rows, and then the next's.
        shape.insert(0, each_of)
    if is_numpy:  # The caller has imported it.
        results = sys.modules["numpy"].frombuffer(out).reshape(shape)
        return results.swapaxes(0, 1) if each_of else results
    results = memoryview(out).cast("B").cast("d", shape).tolist() if out and len(shape) > 1 else out.tolist()
    return [list(row) for row in zip(*results)] if each_of else results


def _refusal(numbers: array[float], call: Any) -> ValueError:
    """Find the first row that the model refuses. Then replace its values, until one makes the difference."""
    for index in range(len(numbers) // _WIDTH):
        row = numbers[index * _WIDTH : (index + 1) * _WIDTH]
        if call(_address(row), index, 1):
            break
    remedy = "for which the model has no answer. Correct it."
    for accepted_row in _FACTS["accepted_rows"]:
        trial = row[:]
        for feature, value in enumerate(row):
            trial[feature] = accepted_row[feature]
            if not call(_address(trial), index, 1):
                shown = "a missing value" if isnan(value) else "a label" if feature in _CODINGS else value
                return ValueError(f"Column {feature_names[feature]!r} holds {shown} in row {index}, {remedy}")
    return ValueError(f"Row {index} holds a value {remedy}")


# For an ensemble.

_MEAN = _declare_method("predict_mean", c_void_p)
_ROUTED = _declare_method("predict_routed", c_void_p)
_EQUAL_WEIGHTS = array("d", [1]) * len(members)
_index_of_text = _declare("member_index", c_int, c_char_p)


def member_index(key: Any) -> int:
    """Return the position in `members` of the one that the key names, or -1."""
    return -1 if key is None or key != key else int(_index_of_text(_text(key, _FACTS["member_numerals"])))


_INDICES = _Cache(member_index)


def predict_mean(rows: Any, *, weights: Any = None, raw_score: bool = False) -> Any:
    """Return the mean of the members' predictions. `weights` is a list, in the order of `members`."""
    if weights is not None and (_has_names(weights) or len(weights) != len(members)):
        raise ValueError(f"weights must be a list of {len(members)} numbers, in the order of `members`.")
    return _score(_MEAN, rows, raw_score, weights=_EQUAL_WEIGHTS if weights is None else array("d", weights))


def predict_routed(rows: Any, keys: Any, *, default: Any = None, raw_score: bool = False) -> Any:
    """Return, for each row, the prediction of the member that its key names.

    `keys` is a list, or the name of their column. An unknown key is an error, unless `default` is the member
    that takes it, or NaN.
    """
    try:
        keys = _named_values(_batch(rows), [keys]) if isinstance(keys, str) else list(keys)
        indices = list(map(_INDICES.__getitem__, keys))
    except TypeError:
        raise ValueError("keys must be a column's name, or a list of text or numbers.") from None
    default_index = _INDICES[default]
    if default_index >= 0:
        indices = [default_index if index < 0 else index for index in indices]
    elif default is None and -1 in indices:
        key = keys[indices.index(-1)]
        raise ValueError(f"The key {key!r:.60} names no member. Correct it, or give a default.")
    elif default is not None and default == default:  # NaN differs from itself.
        raise ValueError(f"The default {default!r:.60} names no member. Give one of `members`, or NaN.")
    return _score(_ROUTED, rows, raw_score, keys=array("i", indices))
