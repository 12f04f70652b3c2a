"""The commands of docs/belt.md run, and do what the page says."""

import csv

from tests.test_docs import follow, lines


def test_the_page_goes_as_told(tmp_path):
    said = follow("belt", tmp_path)
    scored, sent = (list(csv.DictReader(lines(tmp_path / name))) for name in ("joined.csv", "sent.csv"))
    alike = ("item", "action", "flags", "missing", "position", "posterior_grenade")
    assert [[row[name] for name in alike] for row in scored] == [[row[name] for name in alike] for row in sent]
    assert (len(scored), {row["missing"] for row in scored}) == (1000, {"", "scale", "camera"})
    assert "2 eject until 564" in said
    assert "Actions: eject 1, pass 3" in said
    outcomes = [row["outcome"] for row in csv.DictReader(lines(tmp_path / "happened.csv"))]
    assert outcomes == ["expired", "", "fired", "failed"]
