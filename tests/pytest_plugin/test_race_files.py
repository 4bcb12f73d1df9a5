"""Race files as tests."""

from xml.etree import ElementTree

RACE = """
-- @setup
CREATE TABLE counter AS SELECT 0 AS value;
-- @session increment copies=2
{statements}
-- @finally
SELECT value = 2 FROM counter;
"""
RACY = RACE.format(
    statements="SELECT value FROM counter \\gset\nUPDATE counter SET value = :value + 1;"
)
FIXED = RACE.format(statements="UPDATE counter SET value = value + 1;")


def test_each_file_is_a_test_that_honours_its_expectation_under_xdist(project):
    files = {
        "fixed": FIXED,
        "racy": RACY,
        "expected": f"{RACY}-- @expect unsafe\n",
        "unexpected": f"{FIXED}-- @expect unsafe\n",
        "invalid": "-- @sesion a\n",
    }
    for name, text in files.items():
        project.write_file(f"races/{name}.race.sql", text)
    project.write_file("races/schema.sql", "SELECT 1;")
    project.write_file(
        "conftest.py",
        "import pytest\n@pytest.fixture(scope='module', autouse=True)\ndef set_up_module(): pass",
    )
    output = project.run_pytest("--writeskew-race-files", "--numprocesses=2", "--junitxml=a.xml")
    assert "= 3 failed, 2 passed in" in output, output
    failures = {
        case.get("classname").split(".")[1]: case.findtext("failure")
        for case in ElementTree.parse(project.directory / "a.xml").iterfind(".//*[failure]")
    }
    assert failures.keys() == {"racy", "unexpected", "invalid"}
    assert "UPDATE counter SET value = 0 + 1" in failures["racy"]
    assert "invalid.race.sql:1" in failures["invalid"]


def test_collection_needs_the_opt_in(project):
    project.write_file("fixed.race.sql", FIXED)
    assert "collected 0 items" in project.run_pytest()
    project.write_file("pytest.ini", "[pytest]\nwriteskew_race_files = true")
    project.assert_passes(1)
