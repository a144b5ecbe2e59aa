import click
import pytest

from repro_pipelines.cli import options


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["nulls=-999", "nulls=null", "nulls=None"], {"nulls": ["-999", "null", "None"]}),
        (["nulls=[]", "text=2024"], {"nulls": [], "text": ["2024"]}),
        (["nulls=['NA', '-']", 'text=["a"]'], {"nulls": ["NA", "-"], "text": ["a"]}),
        (["skip_rows=2", "decimal=,"], {"skip_rows": 2, "decimal": ","}),
        (["separator=\\t", "thousands='"], {"separator": "\t", "thousands": "'"}),
    ],
)
def test_csv_settings_are_taken_as_they_are_typed(assignments, expected):
    command = click.command()(options.CSV(lambda csv: csv))
    arguments = [f"--csv={assignment}" for assignment in assignments]
    assert command.main(arguments, standalone_mode=False) == expected
