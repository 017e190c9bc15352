"""Runs that were recorded on real servers. Each file's name begins with the true cause."""

import json
import lzma

import pytest

import prony
from support.fixtures import DATA


@pytest.mark.parametrize("path", sorted((DATA / "runs").iterdir()), ids=lambda path: path.name.removesuffix(".json.xz"))
def test_the_true_cause_is_first(path, tmp_path):
    for name, text in json.loads(lzma.decompress(path.read_bytes())).items():
        (tmp_path / name).write_text(text)
    first = next((finding.id for finding in prony.load(tmp_path).findings()), "healthy")
    assert first == path.name.partition(".")[0]
