"""Dates as people write them."""

import numpy as np
import polars as pl

from margat.tables.columns import calendars

_NAMED = ("%Y-%m-%d", "%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y")
_ISO = ("%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M:%S{end}" for end in ("", "Z", "%.f", "%.fZ") for gap in " T"))
ORDERS = ("dmy", "mdy", "ymd")
_NUMBERED = {"dmy": ("%d-%m-%y", "%d-%m-%Y"), "mdy": ("%m-%d-%y", "%m-%d-%Y"), "ymd": ("%y-%m-%d",)}
_TIMES_OF_DAY = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
ZONE = r" ?(?:Z|UTC|([+-])(\d\d):?(\d\d)?)$"
_STAMP = r"^([1-9]\d{8,9}(?:\d{3}){0,3})(?:\.0+)?$"
_WITH_HOUR = r"^((?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))T?([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?$"
_MICROSECONDS = 86_400_000_000  # in a day
_NEARLY_ALL, _MOSTLY, _SOME = 0.9, 0.8, 0.1  # shares of a column's cells
LONGEST_MONTH = 31  # days. No more different numbers than this may look like dates by chance.
_YEAR_1000 = -350_000  # in days, roughly
_NAME, _GAP = "[A-Za-z]{3,9}", "(?:st|nd|rd|th)?[-/., ]+"
_DAY = rf"^(?:{_NAME},? )??(\d{{1,4}}|{_NAME}){_GAP}(\d{{1,2}}|{_NAME}){_GAP}(\d{{1,4}})"


def looks_like_dates(text: pl.Series) -> bool:
    return 2 * text.str.contains(_DAY).sum() > len(text)


def _from_stamps(text: pl.Series) -> pl.Series:
    """Unix time stamps. The number of digits shows their unit, from seconds to nanoseconds."""
    stamps = text.str.extract(_STAMP)
    thousands = (stamps.str.len_bytes().cast(pl.Float64) - 9) // 3
    return stamps.cast(pl.Float64, strict=False) / 1000**thousands / 86_400


def _epoch_days(times: pl.Series) -> pl.Series:
    return times.cast(pl.Datetime("us")).dt.epoch("us") / _MICROSECONDS


def iso_days(column: pl.Series) -> pl.Series | None:
    """Days since 1970, if the column is typed or all in one ISO form. It is far quicker than `parts`."""
    if column.dtype in (pl.Date, pl.Datetime):
        return _epoch_days(column)
    for form in _ISO:
        if column.drop_nulls().head(1).str.to_datetime(form, strict=False).count():
            parsed = _epoch_days(column.str.to_datetime(form, strict=False, time_unit="us", cache=False))
            if parsed.count() == column.count() and (parsed >= _YEAR_1000).all():
                return parsed
    return None


def _unpacked(cells: pl.Series) -> pl.Series:
    """Restores the zeros that 050101 loses as a number, and spells out 202401311200, unless these are time stamps."""
    cells = cells.str.replace(r"^(\d+)\.0+$", "$1")
    lengths = cells.str.len_bytes()
    if cells.str.contains(r"^\d{3,8}$").all():
        return cells.str.zfill(8 if (lengths > 6).any() else 6)
    has_hour = cells.str.contains(_WITH_HOUR)
    if not has_hour.any():
        return cells
    stamp_lengths = lengths.filter(cells.str.contains(_STAMP) & ~has_hour).unique()
    spelled = cells.str.replace(_WITH_HOUR, "$1 $2:$3:$4").str.replace("::$", ":00").str.strip_suffix(":")
    return spelled.zip_with(has_hour & ~lengths.is_in(stamp_lengths.implode()), cells)


def _times_of_day(text: pl.Series) -> pl.DataFrame:
    """Of what follows a day: the microseconds from the day's start in UTC, and the zone's offset in seconds."""
    sign, hours, minutes = text.str.extract_groups(ZONE).struct.unnest()
    seconds = hours.cast(pl.Float64) * 3600 + minutes.cast(pl.Float64).fill_null(0) * 60
    offset = (seconds * (1 - 2 * (sign == "-").cast(pl.Int8))).set(text.str.contains("(Z|UTC)$"), 0)
    clock = "1970-01-01 " + text.str.replace(ZONE, "").str.strip_chars_start(", T")
    times = [clock.str.to_datetime(f"%F {form}", strict=False, time_unit="us") for form in _TIMES_OF_DAY]
    written = pl.select(pl.coalesce(times).dt.epoch("us")).to_series()
    return pl.DataFrame({"text": text, "time": written - offset.fill_null(0) * 1e6, "offset": offset})


def parts(cells: pl.Series) -> pl.DataFrame:
    """Each cell's `day` as text, with its `time` and `offset`; or else its `stamp`. Each time is read only once."""
    cells = _unpacked(cells)
    split = pl.DataFrame({"cell": cells, "text": cells.str.extract(r"(?:, | |T)\d{1,2}:.*$", 0)})
    split = split.with_columns(stamp=_from_stamps(cells))
    split = split.join(_times_of_day(split["text"].drop_nulls().unique()), "text", "left", maintain_order="left")
    return split.select(
        "stamp",
        has_time=pl.col("text").is_not_null() | pl.col("stamp").is_not_null(),
        day=pl.when(pl.col("stamp").is_null()).then(pl.col("cell").str.strip_suffix(pl.col("text").fill_null(""))),
        time=pl.when(pl.col("text").is_null()).then(0).otherwise("time"),
        offset=pl.when(pl.col("stamp").is_null()).then("offset").otherwise(0),
    )


def calendar_days(text: pl.Series, order: str) -> pl.Series:
    """Days since 1970 of dates with no time of day, or null. `order` says how to read 01/02/24 and 010224."""
    in_eight = r"^([12]\d{3})(\d\d)(\d\d)$" if order == "ymd" else r"^(\d\d)(\d\d)((?:19|20)\d\d)$"
    text = text.str.replace(_DAY, "$1-$2-$3").str.replace(in_eight, "$1-$2-$3")
    text = text.str.replace(r"^(\d\d)(\d\d)(\d\d)$", "$1-$2-$3")
    if order == "ymd":  # no one who puts the year first leaves out a zero as well as the century
        text = text.set(text.str.contains(r"^\d\d?-\d+-\d+$") & ~text.str.contains(r"^\d\d-\d\d-\d\d$"), None)
    read = [_epoch_days(text.str.to_date(form, strict=False)) for form in (*_NUMBERED[order], *_NAMED)]
    whole_years = [pl.when(days >= _YEAR_1000).then(days) for days in read]  # not a year of two digits as %Y
    return pl.select(pl.coalesce(whole_years)).to_series()


def joined(split: pl.DataFrame, texts: pl.Series, days: pl.Series) -> pl.Series:
    """Days since 1970, from the cells' `parts` and the days that their different `texts` name."""
    day = split["day"].replace_strict(texts, days, default=None, return_dtype=pl.Float64)
    return (((day * _MICROSECONDS).round() + split["time"]) / _MICROSECONDS).fill_null(split["stamp"])


def spelling(text: pl.Series) -> pl.Series:
    """The same for days that one program wrote: their marks, and where the month's name and the full year stand."""
    shape = text.str.replace_all(r"[A-Za-z]+", "a").str.replace_all(r"\d{4}", "Y").str.replace_all(r"\d\d?", "n")
    return shape.str.replace("na", "n")  # 1st


def has_short_year(text: pl.Series) -> pl.Series:
    return ~text.str.contains(r"\d{4}") | text.str.contains(r"^\d{6}$")


def holds_dates(text: pl.Series) -> bool:
    """Whether filled cells are dates, but for some stray words. Some may be stamps, or a spreadsheet's day numbers."""
    spelled = text.filter(text.str.contains(_DAY))
    if not len(spelled) or len(spelled) < _SOME * len(text):
        return False
    split = parts(spelled)
    is_date = pl.select(pl.any_horizontal(calendar_days(split["day"], order).is_not_null() for order in ORDERS))
    dates = int((is_date.to_series() & split["time"].is_not_null()).sum())
    in_digits = int(text.str.contains(r"^(\d{5,6}|\d{8,})(\.\d+)?$").sum())
    return dates > 0 and dates + in_digits >= _MOSTLY * len(text)


def may_be_packed_dates(numbers: np.ndarray) -> bool:
    """Whether half are long, or have two adjacent pairs of digits that could be a month and a day. It is quick."""
    numbers = np.unique(numbers)
    short = numbers[(numbers > 100) & (numbers < 1e8) & (numbers == np.floor(numbers))]
    pairs = short.astype(np.int64)[:, None] // [1, 100, 100**2, 100**3] % 100
    fits = (pairs >= 1) & (pairs <= LONGEST_MONTH)
    return bool(2 * ((fits[:, 1:] & fits[:, :-1]).any(1).sum() + (numbers >= 1e8).sum()) > len(numbers))


def holds_packed_dates(text: pl.Series) -> bool:
    """Whether whole numbers are dates, as 20240131 and 930101 are.

    Of a counter's values few are dates, or else they lie further apart as days than as numbers.
    """
    text = text.unique().str.replace(r"\.0+$", "")
    packed = text.filter(~text.str.contains(_STAMP) | text.str.contains(_WITH_HOUR))
    are_months = text.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])$").all()  # which count up as they are
    fewest_digits = 5 if len(packed) > LONGEST_MONTH else 6  # as a number, 050101 has lost its zero
    if are_months or len(packed) < _SOME * len(text) or not (packed.str.len_bytes() >= fewest_digits).any():
        return False
    numbers, day = packed.cast(pl.Float64, strict=False), parts(packed)["day"]
    readings = [calendar_days(day, order) for order in ORDERS]
    return any(days.count() >= _NEARLY_ALL * len(packed) and span(days) <= span(numbers) for days in readings)


def span(values: pl.Series) -> float:
    return float(np.ptp(values.drop_nulls().to_numpy())) if values.count() else np.inf


def times_as_text(times: np.ndarray, day: float | None, zone: str | None) -> list[str]:
    """As `--as-of` takes them. `day` is a day's length on their clock, if that has dates."""
    if day is None:
        return [f"{time:.15g}" for time in times]
    return as_iso(times / day).to_list() if zone is None else [_as_zoned_iso(each, zone) for each in times / day]


def _as_zoned_iso(wall: float, zone: str) -> str:
    """A time on a zone's wall clock. Any but midnight is written with its offset."""
    utc = calendars.in_utc(np.array([wall]), zone)
    offset = calendars.offset_at(utc[0], zone)
    text = as_iso(utc + offset / 86_400)[0]
    if "T" not in text:
        return text
    return text + ("Z" if zone == calendars.UTC else calendars.offset_text(offset))


def as_iso(days: np.ndarray) -> pl.Series:
    """To the millisecond, with no time of day for midnight. A NaN becomes null."""
    stamps = pl.from_epoch(pl.Series(np.round(days * 86_400_000), nan_to_null=True).cast(pl.Int64), "ms")
    return stamps.dt.strftime("%Y-%m-%dT%H:%M:%S%.f").str.strip_suffix("T00:00:00")
