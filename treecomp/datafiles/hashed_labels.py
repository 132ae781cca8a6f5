"""Find how training spelt a file's labels, for models that store only their hashes, as CatBoost's do.

Such a model lists no labels, but its tables show some of the hashes that it knows. So other spellings of a
cell are hashed and looked for there. A cell of which no spelling is found follows the rest of its column:

    cells         7.0   412.0   9.0
    known         "7"   "412"
    spelt as      "7"   "412"   "9"
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from treecomp.forest import Array, Forest
from treecomp.forest.city_hash import city_hashes
from treecomp.forest.combinations import HASH_BITS, KEY_MULTIPLIER, PartKind
from treecomp.inputs.labels.rule import Cell, Unseen, is_shortened_number, plain_text

_KEY_TO_HASH = np.uint64(pow(KEY_MULTIPLIER, -2, 1 << 64))  # For a combination of one part.
_LONGEST_PADDED_NUMBER = 12
_MOST_FRUITLESS_TRIES = 10_000  # Of a guess, in one column.
_LEAST_ODDS = 100  # That a spelling's hits are no collisions of hashes.
_REMEDY = "Write it as it was in training, or pass --unseen missing to score it as it is written."


class _Role(Enum):
    DOUBT = auto()  # The cell looks as if a program has respelled it.
    GUESS = auto()  # The cell is plain, but its label may not be.
    MISTAKE = auto()  # No program writes the label so.


class _Spelling(NamedTuple):
    role: _Role
    respell: Callable[[Cell], str]


def _whole_number(cell: Cell, pattern: str = "{}") -> str:
    whole = [number for number in cell.numbers if isinstance(number, int)]
    return pattern.format(int(whole[0])) if whole else cell.text


def _truth_word(cell: Cell, recase: Callable[[str], str]) -> str:
    is_truth_word = any(isinstance(number, bool) for number in cell.numbers)
    return recase(cell.text.strip()) if is_truth_word else cell.text


def _recased(cell: Cell, recase: Callable[[str], str]) -> str:
    return cell.text if cell.numbers else recase(plain_text(cell.text))


_SPELLINGS = [
    _Spelling(_Role.DOUBT, _whole_number),
    _Spelling(_Role.DOUBT, lambda cell: plain_text(cell.text)),
    _Spelling(_Role.GUESS, lambda cell: " " + cell.text.strip()),
    _Spelling(_Role.GUESS, partial(_whole_number, pattern="{}.0")),
    *(_Spelling(_Role.GUESS, partial(_truth_word, recase=recase)) for recase in (str.title, str.lower)),
    *(
        _Spelling(_Role.GUESS, partial(_whole_number, pattern=f"{{:0{width}}}"))
        for width in range(2, _LONGEST_PADDED_NUMBER + 1)
    ),
    *(
        _Spelling(_Role.MISTAKE, partial(_recased, recase=recase))
        for recase in (str.lower, str.upper, str.title, str.capitalize)
    ),
]


class HashSpeller:
    """Settles the cells of one column. What it has seen of the column so far is its evidence."""

    def __init__(self, readers: Sequence[tuple[Forest, int]], unseen: Unseen) -> None:
        """Collect the known hashes. `readers` has each model that hashes the column, with its feature."""
        self._unseen = unseen
        self._hashes_by_reader = [_shown_hashes(*reader) for reader in readers]
        self._hashes = np.unique(np.concatenate(self._hashes_by_reader))
        self._hides_hashes = any(_hides_hashes(*reader) for reader in readers)
        # For each spelling, of the cells that it changes: those that are known as they are, those that are
        # not, and those of the latter that it makes known.
        self._kept: Counter[_Spelling] = Counter()
        self._tries: Counter[_Spelling] = Counter()
        self._hits: Counter[_Spelling] = Counter()

    def knows(self, texts: Sequence[str]) -> list[bool]:
        return list(np.isin(_hashes_of(texts), self._hashes).tolist())

    def settle(self, cells: Sequence[Cell]) -> list[Cell]:
        """Return the cells, each with its `hashed_text` or its `hash_error`."""
        known = dict(zip(cells, self.knows([cell.text for cell in cells]), strict=True))
        options: dict[Cell, list[tuple[_Spelling, str, bool]]] = {cell: [] for cell in cells}
        for spelling in filter(self._is_worth_trying, _SPELLINGS):
            texts = {cell: text for cell in cells if (text := spelling.respell(cell)) != cell.text}
            for (cell, text), is_hit in zip(texts.items(), self.knows(list(texts.values())), strict=True):
                options[cell].append((spelling, text, is_hit))
                self._kept[spelling] += known[cell]
                self._tries[spelling] += not known[cell]
                self._hits[spelling] += is_hit and not known[cell]
        return [self._settle(cell, known[cell], options[cell]) for cell in cells]

    def _is_worth_trying(self, spelling: _Spelling) -> bool:
        is_early = self._kept[spelling] + self._tries[spelling] < _MOST_FRUITLESS_TRIES
        return is_early or spelling.role is _Role.DOUBT or self._is_credible(spelling)

    def _is_credible(self, spelling: _Spelling) -> bool:
        chance_hits = self._tries[spelling] * len(self._hashes) / 2**HASH_BITS
        return bool(self._hits[spelling] > _LEAST_ODDS * chance_hits)

    def _readers_differ(self, text: str, other_texts: list[str]) -> bool:
        """Return whether some model knows only another spelling of a text that one knows as it is."""
        if len(self._hashes_by_reader) == 1 or not other_texts:
            return False
        hashes = _hashes_of([text, *other_texts])
        known_by_reader = (np.isin(hashes, shown) for shown in self._hashes_by_reader)
        return any(known.any() and not known[0] for known in known_by_reader)

    def _settle(self, cell: Cell, is_known: bool, options: list[tuple[_Spelling, str, bool]]) -> Cell:
        def refuse(problem: str) -> Cell:
            may_pass = self._unseen == "missing" and not is_known
            return cell if may_pass else replace(cell, hash_error=f"{cell!r:.60}, which {problem}")

        doubts = {spelling: text for spelling, text, _ in options if spelling.role is _Role.DOUBT}
        if is_known:
            if cell.has_lost_type and self._readers_differ(cell.text, list(doubts.values())):
                return refuse("the members spell in two ways. Score them from Parquet, or one at a time.")
            return cell

        hits = {
            text: spelling
            for spelling, text, is_hit in options[::-1]
            if is_hit and self._is_credible(spelling)
        }
        if hits:
            (text, spelling), *others = hits.items()
            if others or spelling.role is _Role.MISTAKE or not cell.has_lost_type:
                return refuse(f"differs from the label {text!r:.60} only in how it is written. {_REMEDY}")
            return replace(cell, hashed_text=text)
        if not cell.has_lost_type:
            return cell
        if cell.may_be_missing and any(map(str.isalpha, cell.text)):
            return refuse(f"looks like a missing value, for which the trainer has no answer. {_REMEDY}")
        if is_shortened_number(cell.text):
            return refuse(f"looks like a long number that a spreadsheet has rounded. {_REMEDY}")

        for spelling, text, _ in options:
            if (
                spelling.role is not _Role.MISTAKE
                and self._is_credible(spelling)
                and not self._kept[spelling]
            ):
                return replace(cell, hashed_text=text)
        if self._hides_hashes and not all(self._kept[spelling] for spelling in doubts):
            return refuse(f"may be spelt otherwise than in training, and the model cannot tell. {_REMEDY}")
        return cell


def _hashes_of(texts: Sequence[str]) -> Array:
    return city_hashes([text.encode() for text in texts]).astype(np.uint32)


def _combination_sizes(forest: Forest) -> Array:
    """Return, for each part, how many parts its combination has."""
    part_counts = np.diff(forest.part_start)
    return np.repeat(part_counts, part_counts)


def _shown_hashes(forest: Forest, feature: int) -> Array:
    """Return the feature's hashes that the tables hold alone, and not mixed with others into a key."""
    is_of_feature = forest.part_feature == feature
    hashes = [forest.part_value[is_of_feature & (forest.part_kind == PartKind.EQUAL)].astype(np.uint32)]
    lone_parts = np.flatnonzero(is_of_feature & (_combination_sizes(forest) == 1))
    for combination in np.searchsorted(forest.part_start, lone_parts):
        keys = forest.key[forest.key_start[combination] : forest.key_start[combination + 1]]
        hashes.append((keys * _KEY_TO_HASH).astype(np.uint32))
    return np.concatenate(hashes)


def _hides_hashes(forest: Forest, feature: int) -> bool:
    """Return whether labels that `_shown_hashes` lacks can still differ in their scores."""
    is_hashed = (forest.part_feature == feature) & (forest.part_kind == PartKind.HASH)
    return bool((_combination_sizes(forest)[is_hashed] > 1).any())
