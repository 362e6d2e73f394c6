from itertools import combinations

from ehr_rationale.vocab.units import same_unit

# Each line is one unit, and no two lines are.
UNITS = """
10*3/uL, K/uL, k/mm3, 10^9/L, x10E3/uL, THOU/UL, 10(3)/mcL, x10 3/uL, G/L, 10*9/l
10*6/uL, M/uL, mill/cumm, 10*12/L
/uL, {cells}/uL, cells/mm3, /cu mm
mL/min/{1.73_m2}, mL/min/1.73m2, ml/min/1.73 m^2, mL/min/{1.73}m2
mL/min, ML/MIN
ng/mL, ug/L, mcg/L, µg/l
mg/dL, MG/DL
g/L, mg/mL
g/dL, gm/dl
mmol/L, mM, umol/mL
mEq/L, meq/l
mmol/mol
mg/g, mg/g{creat}
IU/L, [IU]/L, U/L, Units/L, mIU/mL
uIU/mL, m[IU]/L, mcIU/mL, mU/L
Cel, °C, degC, Deg C, Celsius
[degF], °F, deg F
mm[Hg], mmHg, mm Hg, mm/hg
/min, bpm, {beats}/min, breaths/min, 1/min
s, sec, Seconds
%, percent
{score}
{ratio}
widgets
gadgets
"""


def test_spellings_of_one_unit_are_the_same_and_no_others_are():
    spellings = [(unit, line) for line in UNITS.strip().splitlines() for unit in line.split(", ")]
    wrong = [(a, b) for (a, line), (b, other) in combinations(spellings, 2) if same_unit(a, b) != (line == other)]
    assert not wrong
