"""Tells the values that name things, such as accounts and products, from quantities and from text.

The limits here are reasoned, not tuned. In doubt, a number stays a quantity.
"""

import re

import numpy as np
import polars as pl

ID_NAME = re.compile(
    r"(?i:(^|[\s_.-])(id|ids|uuid|guid)$|(account|acct|card|phone|customer)[\s_.-]?(no|nr|num|number)$)|[a-z](Id|ID)$"
)
CODE = r"^[A-Za-z0-9_.-]{1,40}$|^[A-Z0-9]{2,4} [A-Z0-9]{2,4}$"  # S10000, or a postcode

_ID_TEXTS = (
    r"[^\s@]+@[^\s@]+\.\w+",  # an e-mail address
    r"\+\d[\d ()-]{7,}|[\d(][\d ()-]{0,12}[ )-]\d{4}[\d ()-]{0,10}",  # a phone or a card, grouped as no amount is
    r"[A-Z]{2}\d\d( ?[A-Z0-9]){11,30}",  # an IBAN
    r"(0x)?[0-9a-fA-F][0-9a-fA-F:-]{15,}",  # a hash, a UUID, or a network's address
)
_ID_WORDS = re.compile(r"\b(account|acct|card|phone|counterparty|payee|sender|receiver|code|sku|ref|no|nr|number)$")
_QUANTITY_WORDS = re.compile(
    r"\b(amount|amt|cents?|price|cost|value|balance|total|revenue|sales|income|salary|budget|population|pop|count"
    r"|views|size|bytes|volume|area|distance|time|timestamp|date|(milli)?seconds|ms|usd|eur|gbp|quantity|qty|score"
    r"|percent|age|day|minute|duration|weight|spend|spent|turnover|profit|asset|cap|gdp)s?\b"
)
_PACKED_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])|^\d\d(0[1-9]|1[0-2])[0-3]\d$"  # 20240131 and more digits, or 240131
_STAMP_SECONDS = (3e8, 2.2e9)  # the years 1979 to 2039
_FEWEST_SHARED = 50  # fewer small numbers than that are common to any two columns
_FEWEST = 20  # different numbers, for their spread to tell anything


def are_id_texts(sample: pl.Series) -> bool:
    return sample.str.contains(f"^({'|'.join(_ID_TEXTS)})$").sum() >= 0.8 * len(sample)


def _may_be_times(values: np.ndarray) -> bool:
    low, high = _STAMP_SECONDS
    if any(low * ticks <= values[0] and values[-1] <= high * ticks for ticks in (1, 1e3)):
        return True
    return pl.Series(values).cast(pl.Int128, strict=False).cast(pl.String).str.contains(_PACKED_DATE).all()


def _look_assigned(values: np.ndarray) -> bool:
    """Ids fill their range evenly, or are all of one great length. Quantities bunch, or are round."""
    least, low, high, most = np.quantile(values, (0, 0.25, 0.75, 1))
    is_one_length = least >= 1e9 and int(np.log10(least)) == int(np.log10(most))
    last_digits = np.bincount((values % 10).astype(int))
    return bool(last_digits.max() < len(values) / 2 and (is_one_length or high - low > (most - least) / 3))


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()


def is_named_like_ids(name: str) -> bool:
    return bool(ID_NAME.search(name) or _ID_WORDS.search(_words(name)))


def are_among_ids(name: str, numbers: np.ndarray, ids: np.ndarray) -> bool:
    """Whether they are the same ids over the same range, as a payment's receivers and its senders are."""
    if _QUANTITY_WORDS.search(_words(name)):
        return False
    numbers, ids = numbers[np.isfinite(numbers)], ids[np.isfinite(ids)]
    if min(len(numbers), len(ids)) < _FEWEST:
        return False
    if max(abs(numbers.min() - ids.min()), abs(numbers.max() - ids.max())) > np.ptp(ids) / 20:
        return False
    shared, either = len(np.intersect1d(numbers, ids)), len(np.union1d(numbers, ids))
    return shared >= max(_FEWEST_SHARED, 2 / 3 * either) and _look_assigned(numbers)


def are_id_numbers(name: str, numbers: np.ndarray) -> bool:
    """It takes 8 digits; or 6, if they recur; or 4, under a name such as `account`. 0 and -1 may stand for nobody."""
    if len(numbers) < _FEWEST or numbers.max() < 1e3 or numbers.min() < -1 or (numbers != np.floor(numbers)).any():
        return False
    words = _words(name)
    values = np.unique(numbers[(numbers > 0) & np.isfinite(numbers)])
    if len(values) < _FEWEST or _QUANTITY_WORDS.search(words):
        return False
    if _ID_WORDS.search(words):
        return bool(np.median(values) >= 1e3) and _look_assigned(values)
    recur = 2 * len(values) < np.count_nonzero(numbers > 0)
    return bool(np.median(values) >= (1e5 if recur else 1e7)) and _look_assigned(values) and not _may_be_times(values)


def are_codes(cells: pl.Series) -> bool:
    """Whether whole numbers stand among the likes of 85123A and C536379, which are no typos and no amounts like 12k."""
    values = cells.unique()
    lettered = values.filter(values.str.contains(r"^[\w-]*([A-Za-z][\w-]*\d|\d[\w-]*[A-Za-z])[\w-]*$"))
    digits = values.filter(values.str.contains(r"^\d+$"))
    if lettered.is_empty() or digits.is_empty() or values.str.contains(r"^-?\d*[.,]\d+$|^-\d+$").any():
        return False
    lengths = digits.str.len_bytes()
    usual = int(np.median(lengths.to_numpy()))
    if usual >= 4 and (lengths == usual).sum() >= 0.8 * len(digits) and (lettered.str.len_bytes() >= usual).any():
        return True
    with_units = lettered.str.contains(r"^\d+([a-z]+|[KM])$").sum()
    return 2 * with_units < len(lettered) and len(lettered) >= max(5, 0.05 * len(values))
