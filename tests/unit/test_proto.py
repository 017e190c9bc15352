import runpy

from support.processes import ROOT


def test_the_generated_documents_are_current():
    documents = runpy.run_path(str(ROOT / "proto" / "generate.py"))["documents"]()
    assert {path.name: path.read_text() for path in (ROOT / "proto").glob("*.json")} == documents, "run make proto"
