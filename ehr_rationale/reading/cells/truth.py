"""What in a cell says that its row is not true: suspected, planned, cancelled, reversed, denied or retracted."""

import re
from enum import Enum, auto

from ehr_rationale.reading.plan.names import phrase, simplified

# These mean the same under any heading.
_WITHDRAWN = (
    r"denied|deny|denial|revers(ed|al)|rejected|void(ed)?|cancell?ed|(entered|charted) in error|refuted|ruled? ?out"
    r"|retracted"
)
_UNTRUE = (
    r"reject|reverse|cancel|cancellation|(in )?error|erroneous|deleted?|superseded|replaced|rewritten"
    r"|duplicate|r o|suspected|possible|probable|differential|provisional|unconfirmed|working|admitting|referral"
    r"|negated|absent|excluded|family history|planned|scheduled|future|propos(al|ed)|intended|draft|preparation"
    r"|refused|declined|held|(on )?hold|due|postponed|wait ?list(ed)?|query|wrong patient|missed"
    r"|no ?show|not ?(done|given|taken|administered|performed|paid|confirmed)"
)
_ABOUT = "(?:is|was|claim|clm|line|order|drugorder|record|row|rx|fill|dx|diagnosis|result|mh|cm|ae|pr)*"
_FLAG = "(?:flag|flg|ind|indicator|yn|reason|rsn|code|cd|date|dt|at|on)*"
_FREQUENCY = "(claim|bill) freq(uency)?( type)?( code)?"  # in which 8 voids an earlier bill
_STATUS = (
    r"((claim|line|order|record|row|result|pay|payment|paid|adjudication|diagnosis|condition|problem|procedure|fill|rx"
    r"|transaction|lab|test|med|medication|encounter|visit|appointment|verification|mar|dispense) ?)*"
    r"(status|stat|verification|certainty|intent|action|assertion) ?(code|name|description|category|text|type)?"
    r"|transaction type|(diagnosis|condition) (type|source|qualifier|modifier)"
    f"|{_FREQUENCY}"
)
_NO = ("0", "n", "no", "false", "none")


class Sign(Enum):
    """How a column says it."""

    WORD = auto()  # a status, such as `denied`
    YES = auto()  # a flag, reason or date under a name such as `cancelled`
    NO = auto()  # a flag under a name such as `is_valid`
    QUANTITY = auto()  # below zero it is a reversal
    AMOUNT = auto()  # below zero it is a reversal, or else a correction of what was paid


_NAMES = {
    Sign.YES: rf"{_ABOUT}(void(ed)?|cancel(l?ed|lation)?|denied|denial|revers(ed|al)|deleted?|reject(ed)?|retracted"
    rf"|ruled?out|suspected|negat(ed|ion)|notdone|(entered)?inerror|error){_FLAG}",
    Sign.NO: rf"{_ABOUT}(valid|confirmed|finalaction|given|administered|performed|occur){_FLAG}",
    Sign.QUANTITY: r"(dispensed?|metric|rx)?(quantity|qty)(dispensed|dspnsdnum)?|days?(sup+ly|supp?|suplynum)",
    Sign.AMOUNT: r"(plan|total|net|line|claim)?((paid|allowed|pay|payment)(amount|amt)?|(amount|amt)paid|cost)",
}


def sign_in(column: str) -> Sign | None:
    """Going by its name."""
    named = (sign for sign, pattern in _NAMES.items() if re.fullmatch(pattern, simplified(column)))
    return next(named, Sign.WORD if re.fullmatch(_STATUS, phrase(column)) else None)


def _words(status: str) -> str:
    return re.sub(r"[\W_]+", " ", status.lower()).strip()


def is_withdrawn(status: str) -> bool:
    return bool(re.fullmatch(f"(claim )?({_WITHDRAWN})", _words(status)))


def is_untrue(column: str, cell: str, cells: list[str], is_result: bool) -> bool:
    """`cells` are all of the column's, in lower case. A preliminary result is a result; such a diagnosis is a guess."""
    is_no = cell in _NO or (cell == "f" and "n" not in cells)  # beside N, Medicare's F is for final
    match sign_in(column):
        case Sign.YES:
            return not is_no and not re.match(r"paid|approved|not ", cell)
        case Sign.NO:
            return is_no and (cell != "f" or "final" not in column.lower())
    if re.fullmatch(_FREQUENCY, phrase(column)):
        return cell == "8"
    if len(cell) < 3:  # PCORnet's admitting diagnosis; or denied, reversed and void, beside P for paid
        return cell == "ad" if phrase(column) == "diagnosis source" else cell in ("d", "r", "v") and "p" in cells
    words = _words(cell)
    doubts = f"{_UNTRUE}|pending|in (process|progress)" if is_result else f"{_UNTRUE}|prelim(inary)?"
    if re.search(rf"\b(not?|non|part\w*) ({_WITHDRAWN})", words):
        return False
    return bool(re.search(rf"\b({_WITHDRAWN})\b|^(claim |order |mar |\w )?({doubts})\b|^(plan|option)$", words))
