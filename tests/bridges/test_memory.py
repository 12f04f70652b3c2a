"""The bridge's state file."""

from contextlib import ExitStack

import pytest

from beltwise.bridges.memory import BridgeMemory, Remembered
from beltwise.detectors.errors import InputError


def remembered(path, **changes):
    with ExitStack() as stack:
        memory = BridgeMemory(path, stack)
        for name, value in changes.items():
            setattr(memory.state, name, value)
        memory.save()
        return memory.state


def test_a_shorter_state_replaces_a_longer_one(tmp_path):
    remembered(path := tmp_path / "new/bridge.state", filters=["a/long/topic/#"], sequences={0: True, 1: None})
    remembered(path, filters=[])
    assert remembered(path) == Remembered(sequences={0: True, 1: None})


@pytest.mark.parametrize("content", [b"\0" * 500, b'{"place": {"num', b"\xff"])
def test_a_file_that_a_power_cut_has_damaged_stops_nothing(content, tmp_path, caplog):
    (path := tmp_path / "bridge.state").write_bytes(content)
    remembered(path, heard=5.0)
    assert (remembered(path), caplog.text.count("is damaged")) == (Remembered(heard=5.0), 1)


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="set `state`"):
        remembered(tmp_path / "file/bridge.state")
