import runpy

from support.processes import ROOT


def test_the_generated_documents_are_current():
    documents = runpy.run_path(str(ROOT / "proto" / "generate.py"))["documents"]()
    assert {path.name: path.read_text() for path in (ROOT / "proto").glob("*.json")} == documents, "run make proto"


def test_the_crds_are_current():
    documents = runpy.run_path(str(ROOT / "deploy" / "generate_crds.py"))["documents"]()
    assert {path.name: path.read_text() for path in ROOT.glob("deploy/helm/prony/crds/*")} == documents, (
        "run make proto"
    )
