import doctest
import shutil
from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"


def test_examples_in_the_manual_print_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DOCS / "examples", tmp_path / "examples"))
    text = (DOCS / "python.md").read_text().replace("```", "")
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "python.md", None, 0))
    assert outcome.attempted > 0 and outcome.failed == 0
