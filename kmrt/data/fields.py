"""What a column is, by its name and its first values: a measurement, an id, a code, a date, or text.

A column that holds numbers is clustered, or has a stated reason not to be, or is in doubt and stops the run.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import filterfalse, islice, pairwise
from math import isfinite
from typing import NamedTuple

import msgspec
from numpy import median

from kmrt.data.cells import is_number, is_text, split_unit, vector_length

MOST_COLUMNS = 1 << 20
SAMPLE_ROWS = 200
TELLING_ROWS = 20  # fewer values than this may differ, or count up, by chance
EMPTY = "it is empty"
HOLDS_TEXT = "it holds text"
INDEX = "it is the table's index"
COUNTS_ROWS = "it counts the rows"
NAMED_ID = "it is named like an id"
DATES = "it holds dates"
MAY_BE_IDS = "its whole numbers may be ids; if they are not, name it in --columns"
VECTOR_NAME = re.compile(r"emb|vec|feature", re.IGNORECASE)
ENCODED = re.compile(r"(\\x)?[A-Za-z0-9+/]{80,}=*")  # longer than a usual hash
PROBED_VECTORS = 8
LEAST_PLAIN_LENGTH = 8  # a shorter vector beside other numbers, such as a position, need not be the features
LEAST_FIRST_ID = 10_000  # a first column of different whole numbers may be ids if they are mostly this large
LEAST_LONG_ID = 10_000_000  # and any other if they are all this large, and of one length

# These match a name's words, in lower case and with single spaces between them.
ENTITY = (
    "(account|acct|article|badge|card|case|client|contract|cust|customer|device|doc|document|emp|employee|flight|image"
    "|invoice|item|loan|member|movie|order|participant|passenger|patient|person|policy|product|record|ref|reference"
    "|respondent|row|sample|serial|session|shop|store|student|subject|ticket|tracking|transaction|user|vendor|kunden)"
)
INDEX_NAME = re.compile(r"#|index|idx|level \d|row( ?names?)?|unnamed \d+( \d+)?|index level \d+|null dask index")
ID_NAME = re.compile(
    rf"(.* )?([gu]?uid|id|identifier|pk|{ENTITY} ?(id|key|index|idx|no|nr|nbr|num|number|nummer|#))( \d+)?"
    r"|id .*|.+ #|(s|sl|sr|roll|reg|batch|lot|part|bill|receipt) ?(no|nr)|.*[编編序番][号號]"
)
NUMBER_NAME = re.compile(r".+ (no|nr)")  # as in `Plot No`, but also in `Reynolds_no` and `PM10_NO`
RANK_NAME = re.compile(r"(.* )?(rank(ing)?|position|place|level|order)")
CODE_NAME = re.compile(
    r"(.* )?((zip|post|postal|pin|bar|area|country|stock)?code(?<!of code)|zip ?\d?|postal|plz|cep|fips|zcta|sku"
    r"|isbn ?\d*|ean|upc|gtin|ssn|imei|mmsi|msisdn|mrn|npi|vin|ticket|(tele|cell)?phone|tel|fax)"
    r"( ?(no|nr|num|number|home|work|\d))?|mobile ?(no|num|number)"
)
ID_IF_DISTINCT = re.compile(rf"{ENTITY}( ref)?|key|no|nr|pin|mobile|seqn|(.* )?num(ber)?|.* id .*")
MEASURE_NAME = re.compile(r"(is|has|flag|(number|num|no) of) .*|.* (since|until|per) .*|.* (count|flag)")
ENDS_LIKE_ID = re.compile(r"(?!(.* )?(b|k|l|m|a|ar|gr|la|ma|sk|madr|dav)id$).*id")
WORD_IN_ID = re.compile(
    r".*(ac|lip|hum|pa|ca|val|sol|qu|flu|rap|hybr|cov|rig|rb|pyram|res|orch|carot|eucl|[chilmnprsv]o)id"
)
DATE_NAME = re.compile(r"(.* )?((birth|order|start|end)?date(?<!to date)|datetime|timestamp|datum|dob)|date (of|key).*")
TIME_NAME = re.compile(r"(.* )?(.*time|ts|dt|at|on|utc|epoch|date|timestamp|created|updated|modified)( \w{1,3})?")
DAY_NAME = re.compile(r"(?!.*(to date|per day))(.* )?(date|day|dt|created|updated)( .*)?")
AXIS_NAME = re.compile(
    r"[a-z]{1,4} ?\d+|\d+|[a-z]|.* ([kcmnµ]?[mgsv]|k?hz|ft|deg)|(.* )?(time|year|month|week|day|hour|minute|second|age"
    r"|step|dose|depth|height|altitude|(wave)?length|width|size|weight|mass|distance|radius|angle|temp(erature)?|speed"
    r"|pressure|voltage|frequency|price|quantity|count|score|income|salary|revenue|sale|cost|amount|value|total"
    r"|balance|population|gdp|area|volume|byte|view|(east|north)ing)s?( .*)?"
)

NUMBERS = msgspec.json.Decoder(list[float])
DIGIT = re.compile(r"\d")
WHOLE = re.compile(r"[+-]?\d+(,\d{3})*(\.0*)?|\d(\.\d+)?[eE]\+1\d")  # a spreadsheet shortens long ones
PADDED = re.compile(r"0\d+|\+\d{10,15}")  # or a telephone number
COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
SERIAL_DATE = re.compile(r"[2-5]\d{4}(\.\d*)?")  # days since 1900, as spreadsheets count
UNIX_TIME = re.compile(r"([3-9]|[12]\d)\d{8}(\d{3}){0,3}(\.\d*)?")
WRITTEN_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?|\d\d?[ -](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*", re.IGNORECASE
)
_N = r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
INTERVAL = re.compile(rf"\({_N}, {_N}\]|\[{_N}, {_N}\)")  # a category, as `pandas.cut` names it
VECTOR = re.compile(
    rf"\w*\s?[\[({{]+\s*{_N}([\s,;\[\]]++{_N})++[\s,.]*+([\])}}].*|(?<=\.\.\.\s).*|(?<=\.\.\.,\s).*)?"
    rf"|{_N}([\s,;|]++{_N}){{2,}}+|(?=.*\.){_N}[\s,;|]++{_N}",
    re.DOTALL,
)
NEAR_NUMBER = re.compile(
    rf"""[<>~≤≥]=?\s?{_N} | {_N}\s?(±|\+/-|\().*\d\)? | {_N}[*+]+  # a bound, a margin, or stars
    | [-+]?\d[\d.,]*+(?<!\.)(?!st$|nd$|rd$|th$)\s?  # a unit, which `7.png` and `2nd` lack
      ([a-z°µ][a-z/²³]{{0,7}}([ ][a-z]{{1,4}})?\.? | °[CF] | [KMGT]B?)
    | [-+]?\d+(\.\d+\s?|\s)[^\d\s.]{{1,4}} | [$€£]\d[\d.,]*+[kKMB] | Rs\.?\s?[\d.,]+ | [A-Z]{{3}}\s[\d,]+\.\d+
    | [=b]?['"]{_N}['"]?  # a number marked as text
    | [\w.]*[\[({{]+'?{_N}'?[\])}}]*,? | {_N}([\])}}]+[,;]? | [,;])  # one end of a list, or Python's own spelling
    | \(?{_N}[-+][\d.]+[ij]\)? | {_N}\s?[\u00d7x*]\s?10[\^*⁻²³⁴-⁹].* | [NSEW]?\s?-?\d+°.* | \d'\s?\d\d?("|'')?
    | -?\d+\.\d+(-\d+\.\d+)+  # a range, or columns of a fixed width that touch
    | (?!0\d|(.*/)?(19|20)\d\d\b)\d{{1,3}}(\.\d+)?/[1-9]\d*  # a fraction, and no date
    | (?!\d\d?:\d\d$)(\d+:|\w+=|\w+:(?=.*\.)){_N} | .*["']:\s?\[?-?\d+\.\d.*  # a key and its value
    | (?>.*?[A-Za-z"'](\d\d\(|[:=(])\s?{_N}(?=[,;)}}\s]|$)){{2}}.*  # several
    | \S*[,;|\t]-?\d+(\.\d+)?  # cells that another delimiter would part""",
    re.VERBOSE,
)


class Field(NamedTuple):
    """A column, as the file has it."""

    name: str | None = None  # None in a file that names no columns
    unusable: str | None = None  # why it gives no numbers
    no_feature: str | None = None  # why it is clustered only on request
    doubt: str | None = None  # why it stops the run, unless the user says whether to cluster it
    id_rank: int | None = None  # among the columns that could be the id, the lowest is
    is_vector: bool = False
    unit: str = ""  # a currency, a percent sign or BOOLEAN, where its numbers are written with one
    length: int = 0  # of its vectors, where they are written as text


def looks_numeric(cell: str) -> bool:
    """Tell whether the cell is meant as one number or as several, even if it cannot be read as such."""
    if is_number(cell):
        return True
    if not DIGIT.search(cell):
        return False
    is_near = VECTOR.fullmatch(cell) or NEAR_NUMBER.fullmatch(cell[:200])
    return bool(is_near) and not (WRITTEN_DATE.fullmatch(cell) or INTERVAL.fullmatch(cell))


def are_plain(cells: Sequence[str]) -> bool:
    with suppress(msgspec.DecodeError, UnicodeError):  # several times as fast as `float`, but strict in spelling
        return 0 < len(cells) == len(NUMBERS.decode(f"[{','.join(cells)}]"))
    with suppress(ValueError):
        return bool(cells) and isfinite(sum(map(float, cells))) and "_" not in "".join(cells)
    return False


def holds_numbers(cells: Sequence[str]) -> bool:
    """Tell whether a quarter of the values are numbers, or the rest are a few words that stand in for numbers."""
    if are_plain(cells[: len(cells) // 4 + 1]):
        return True
    numbers = list(filter(is_number, cells))
    texts = list(filter(is_text, cells)) if numbers else []
    return bool(numbers) and (3 * len(numbers) >= len(texts) or len(set(numbers)) >= len(set(texts)))


def _words(name: str) -> str:
    if name.startswith("..."):  # as readr names a column that has no name
        name = f"unnamed {name}"
    return " ".join(re.findall(r"[^\W\d_]+|\d+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[-200:]).lower()))


def may_be_no_feature(name: str) -> bool:
    """Tell whether a name leaves it to the values to show that a column is a measurement."""
    patterns = INDEX_NAME, ID_NAME, CODE_NAME, ID_IF_DISTINCT, ENDS_LIKE_ID, NUMBER_NAME
    words = _words(name)
    return any(pattern.fullmatch(words) for pattern in (*patterns, DATE_NAME, TIME_NAME, DAY_NAME))


def _of_text(name: str | None, words: str, cells: Sequence[str]) -> Field:
    if not (texts := list(filter(is_text, cells))):
        return Field(name, EMPTY)
    unusable = f"{HOLDS_TEXT}, such as {texts[0][:30]!r}"
    if ID_NAME.fullmatch(words) or CODE_NAME.fullmatch(words) or INDEX_NAME.fullmatch(words):
        return Field(name, unusable, NAMED_ID)
    if VECTOR_NAME.search(words) and all(map(ENCODED.fullmatch, texts[:PROBED_VECTORS])):
        return Field(name, unusable, doubt="it holds vectors in base64 or hexadecimal; write them as lists of numbers")
    lengths = Counter(map(vector_length, texts[:PROBED_VECTORS]))
    if (length := max(lengths, key=lengths.__getitem__)) > 1 and 4 * lengths[length] >= 3 * lengths.total():
        return Field(name, is_vector=True, length=length)
    near = list(filter(looks_numeric, texts))
    if 2 * len(near) < len(texts):
        return Field(name, DATES if WRITTEN_DATE.fullmatch(texts[0]) else unusable)
    if VECTOR.fullmatch(near[0]):
        advice = "write each in brackets, with as many numbers as the others, as in [0.5, 2]"
        if "..." in near[0]:
            advice = "NumPy has left numbers out of them, at '...'; save them again as lists, or in Parquet"
        return Field(name, unusable, doubt=f"it holds vectors as text, such as {near[0][:30]!r}; {advice}")
    return Field(name, unusable, doubt=f"it holds numbers within text, such as {near[0][:30]!r}; write them plainly")


def _of_numbers(name: str | None, words: str, cells: Sequence[str], is_plain: bool) -> Field:
    numbers, unit = cells, ""
    if not is_plain:
        numbers = list(filter(is_number, cells))
        units = Counter(unit for numeral, unit in map(split_unit, numbers) if unit or numeral.strip("0.,"))
        unit = max(units, key=units.__getitem__, default="")
    field = Field(name, unit=unit)
    is_flag = len(numbers) >= TELLING_ROWS and {"0", "1"} == set(numbers) and not words.endswith("id")
    if is_flag and words.endswith(("code", "no")):  # sorted rows may have come only to the second of many codes
        is_flag = list(numbers) != sorted(numbers)
    if is_flag or MEASURE_NAME.fullmatch(words):  # such as `phone` for whether there is one
        words = ""
    is_day = DAY_NAME.fullmatch(words)
    is_time = is_day or TIME_NAME.fullmatch(words)
    if (
        (DATE_NAME.fullmatch(words) and not unit)
        or (is_day and all(map(SERIAL_DATE.fullmatch, numbers)))
        or (is_time and all(map(UNIX_TIME.fullmatch, numbers)))
        or ((is_time or len(numbers) >= TELLING_ROWS) and all(map(COMPACT_DATE.fullmatch, numbers)))
    ):
        return field._replace(no_feature=DATES)
    if sum(1 for _ in islice(filterfalse(WHOLE.fullmatch, numbers), len(numbers) // 10 + 1)) > len(numbers) // 10:
        return field  # a few typing errors do not make an id a measurement
    is_distinct = len(set(numbers)) == len(numbers) >= TELLING_ROWS
    ends_like_id = ENDS_LIKE_ID.fullmatch(words) and not WORD_IN_ID.fullmatch(words)
    if INDEX_NAME.fullmatch(words):
        return field._replace(no_feature=INDEX)
    if ID_NAME.fullmatch(words) or (is_distinct and (ends_like_id or ID_IF_DISTINCT.fullmatch(words))):
        return field._replace(no_feature=NAMED_ID)
    if CODE_NAME.fullmatch(words):
        return field._replace(no_feature="it is named like a code")
    is_numbered = NUMBER_NAME.fullmatch(words)
    if is_numbered and is_distinct and 2 * _steps(numbers).count(1) > len(numbers):
        return field._replace(no_feature=NAMED_ID)
    padded = list(filter(PADDED.fullmatch, numbers))
    if padded and (10 * len(padded) >= len(numbers) or len(set(map(len, numbers))) == 1):
        return field._replace(no_feature=f"it holds codes with a leading zero or plus, such as {padded[0][:30]!r}")
    return field._replace(doubt=MAY_BE_IDS) if ends_like_id or is_numbered else field


def _serials(cells: Sequence[str] | Field) -> list[int]:
    """Return the values, if there are enough to tell by and all are written as digits alone."""
    is_whole = not isinstance(cells, Field) and all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return list(map(int, cells)) if is_whole and len(cells) >= TELLING_ROWS else []  # type: ignore[arg-type]


def _steps(cells: Sequence[str] | Field) -> list[int]:
    return [b - a for a, b in pairwise(_serials(cells))]


def _by_values(field: Field, cells: Sequence[str] | Field, is_first: bool, may_count: bool) -> Field:
    """Judge a column whose name says nothing: it may count the rows, or hold ids. Years and quantities do neither."""
    values, words = _serials(cells), _words(field.name or "")
    is_quantity = field.name != "X" and AXIS_NAME.fullmatch(words)  # R names row names X
    if not values or is_quantity or 1000 < values[0] < 2100 or field.doubt:
        return field
    steps = set(_steps(cells))
    if may_count and steps == {1} and not RANK_NAME.fullmatch(words):
        return field._replace(no_feature=COUNTS_ROWS)
    is_distinct = 10 * len(set(values)) > 9 * len(values)
    leads = is_first and (min(steps) > 0 or median(values) >= LEAST_FIRST_ID)
    is_long = min(values) >= LEAST_LONG_ID and len(str(min(values))) == len(str(max(values)))
    return field._replace(doubt=MAY_BE_IDS) if is_distinct and (leads or is_long) else field


def _id_rank(field: Field, cells: Sequence[str], at: int) -> int | None:
    if not (field.unusable or field.no_feature) or field.unusable == EMPTY or field.doubt:
        return None
    if len(set(cells)) < len(cells):
        return None
    words = _words(field.name or "")
    if field.no_feature == NAMED_ID:
        return (words != "id") + bool(CODE_NAME.fullmatch(words))
    if field.no_feature in (INDEX, COUNTS_ROWS):
        return 3
    return 4 if at == 0 else None


def describe(
    names: Sequence[str | None], samples: Sequence[Sequence[str] | Field], index: Collection[int] = ()
) -> list[Field]:
    """Return a table's fields. Each column gives its first cells, or its Field if its type alone settles that.

    `index` has the positions of the columns that the file itself calls its index.
    """
    fields = []
    for at, (name, cells) in enumerate(zip(names, samples, strict=True)):
        if isinstance(cells, Field):
            field = cells
        elif (is_plain := are_plain(cells)) or holds_numbers(cells):
            field = _of_numbers(name, _words(name or ""), cells, is_plain)
        else:
            field = _of_text(name, _words(name or ""), cells)
        fields.append(field._replace(no_feature=INDEX, doubt=None) if at in index else field)
    free = [at for at, field in enumerate(fields) if not (field.unusable or field.no_feature)]
    large = [at for at in free if (values := _serials(samples[at])) and median(values) >= LEAST_FIRST_ID]
    for at in {free[0], free[-1], *large} if len(free) > 2 else ():
        may_count = at == 0 or (names[at] is None and at in (free[0], free[-1]))
        judged = _by_values(fields[at], samples[at], at == free[0], may_count)
        if judged.no_feature or large in ([], [at]) or at not in large:  # ids have no other columns like them
            fields[at] = judged
    for at in (at for at in free if fields[at].length):
        if (
            len(free) > 1
            and fields[at].length < max(len(free), LEAST_PLAIN_LENGTH)
            and not VECTOR_NAME.search(names[at] or "")
        ):
            doubt = f"it holds vectors of {fields[at].length}, beside other numbers; cluster it alone with --columns"
            fields[at] = fields[at]._replace(doubt=doubt)
    return [
        field if isinstance(cells, Field) else field._replace(id_rank=_id_rank(field, cells, at))
        for at, (field, cells) in enumerate(zip(fields, samples, strict=True))
    ]
