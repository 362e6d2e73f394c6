"""Everything that a user's program can lean on, as lines of text. It runs on any release, through public names only.

`python -m tests.product.interface` in an empty folder prints the lines that a release records in fixtures/.
"""

import inspect
import json
import shlex
from pathlib import Path

import click
import polars as pl
from click.testing import CliRunner

import ehr_rationale as rat
from ehr_rationale.cli.main import cli
from ehr_rationale.settings import SECTIONS

SAVED = Path(__file__).parent / "fixtures/format-1-methods"


def signatures():
    for name in rat.__all__:
        found = getattr(rat, name)
        yield f"name {name}"
        if inspect.isfunction(found):
            for place, parameter in enumerate(inspect.signature(found).parameters.values()):
                yield f"keyword {name} {parameter.name if parameter.kind != parameter.VAR_KEYWORD else '**'}"
                if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                    yield f"position {name} {place} {parameter.name}"


def commands():
    context = click.Context(cli)
    for name in cli.list_commands(context):
        for parameter in cli.get_command(context, name).params:
            if isinstance(parameter, click.Argument):
                yield f"argument {name}"
                continue
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"flag {name} {flag}" + ("" if parameter.is_flag else " VALUE")
                yield from (f"flag {name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ()))
                if parameter.multiple:
                    yield f"flag {name} {flag} repeated"


def settings():
    for section, names in SECTIONS.items():
        yield from (f"setting {section} {name}" for name in getattr(names, "model_fields", names))


def _columns(where, schema):
    for name, kind in schema.items():
        yield f"column {where}.{name} {kind.base_type()}"
        inner = kind.inner if isinstance(kind, pl.List) else kind
        if isinstance(inner, pl.Struct):
            yield from _columns(f"{where}.{name}", inner.to_schema())


def _keys(where, value):
    if isinstance(value, list):
        yield from (line for item in value for line in _keys(f"{where}[]", item))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"key {where}.{key}"
            yield from _keys(f"{where}.{key}", item)


def _attributes(where, page):
    return (f"attribute {where}.{name}" for name in dir(page) if not name.startswith("_"))


def _printed(line):
    result = CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False)
    assert not result.exit_code, result.output
    return result.stdout


def _json(name, line):
    return _keys(name, json.loads(_printed(f"{line} --json")))


def results_on_claims():
    _printed("simulate --patients 800 --events 20 --signal 2 --out ga.parquet")
    _printed("prepare --cohort ga.parquet --lookback 900 --out clean.parquet")
    _printed("train --cohort ga.parquet --rationales ga_causes.parquet --epochs 1 --out run")
    _printed("predict --run run --cohort ga_shifted.parquet --out predicted.csv")
    pl.read_parquet("ga_shifted.parquet").with_columns(pl.col("patient_id").str.replace("S", "1")).write_csv("meds.csv")
    _printed("predict --run run --cohort meds.csv --meds --out meds.parquet")
    for path in [*Path().glob("*.*"), Path("run/predictions.parquet"), Path("run/lost_rows.csv")]:
        if path.suffix == ".json":
            yield from _keys(path.name, json.loads(path.read_text()))
        elif path.suffix == ".csv":
            yield from (f"column {path.as_posix()}.{name}" for name in pl.read_csv(path).columns)
        else:
            yield from _columns(path.as_posix(), pl.read_parquet_schema(path))
    frames = {"predict": rat.predict("ga_shifted.parquet", run="run"), "worklist": rat.worklist("run")}
    frames |= {"drivers": rat.drivers("run")} | rat.prepare("ga.parquet", lookback=900)._asdict()
    for name, frame in frames.items():
        yield from _columns(name, frame.schema)
    patient = frames["worklist"]["patient_id"][0]
    yield from _json("explain", f"explain {patient} --run run")
    yield from _json("evaluate", "evaluate --run run")
    yield from _json("evaluate-cohort", "evaluate --run run --cohort ga_shifted.parquet")
    yield from _json("drivers", "drivers --run run")
    yield from _json("worklist", "worklist --run run")
    yield from _json("compare", "compare --cohort ga.parquet --methods causal --seeds 2 --epochs 1")
    page = rat.explain(patient, run="run")
    for name, part in {"page": page, "reason": page.rationale[0], "history": page.history[0]}.items():
        yield from _attributes(name, part)


def results_on_text():
    run, reviews = SAVED / "text-expred", SAVED / "reviews.jsonl"
    predicted = rat.predict(text=reviews, run=run, split="test")
    yield from _columns("predict-text", predicted.schema)
    yield from _keys("evaluate-text", rat.evaluate(run, text=reviews))
    passage = rat.explain(predicted["annotation_id"][0], run=run, text=reviews)
    yield from _keys("explain-text", passage.to_dict())
    yield from _attributes("passage", passage)


PARTS = (signatures, commands, settings, results_on_claims, results_on_text)

if __name__ == "__main__":
    print(json.dumps({part.__name__: sorted(set(part())) for part in PARTS}, indent=1))  # noqa: T201
