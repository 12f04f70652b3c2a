"""Writes a stored example of each preset: `python tests/formats/make_presets.py`. Once released, they stay.

Each archive holds the config and model in `line`, and two state folders. `stopped` was stopped cleanly. `killed` went
on from there and was killed in the middle of an item, so it has a log after its last snapshot.
"""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import tomlkit

import beltwise
from beltwise.stream.outputs import Decisions
from beltwise.stream.service.journalling.journal import Journal

FOLDER = Path(__file__).parent / "format-1" / "presets"
COMMAND = [sys.executable, "-m", "beltwise"]
EPISODE_FRAMES = {"items": 4, "gate": 8, "trigger": 8, "hmm": 8, "state": 30, "alarm": 30, "samples": 320}


def recording(preset, episodes, seed):
    """Each episode is two stretches of rest, one of an item, and one more of rest."""
    busy = np.tile(np.repeat([0, 0, 1, 0], EPISODE_FRAMES[preset]), episodes)
    odd = np.arange(len(busy)) // (4 * EPISODE_FRAMES[preset]) % 2
    a, b = np.random.default_rng(seed).normal(size=(2, len(busy)))
    fruit = np.where(busy, np.array(["apple", "grenade"], object)[odd], None).tolist()
    columns = {
        "items": {"a": a + 8 * odd, "b": b, "label": np.array(["apple", "grenade"])[odd]},
        "gate": {"a": a + 8 * odd, "b": b, "presence": busy + b / 50, "label": fruit},
        "trigger": {"a": a + 8 * odd, "b": b, "barrier": busy, "label": fruit},
        "hmm": {"a": a + 8 * odd * busy, "b": b + 8 * busy, "label": fruit},
        "state": {"a": a + 8 * busy, "b": b, "label": busy},
        "alarm": {"a": a + 8 * busy * bool(seed), "b": b, "label": busy * bool(seed)},
        "samples": {"a": a + 3 * np.sin(0.6 * np.arange(len(a))) * busy, "label": busy + 1},
    }
    return pl.DataFrame(columns[preset]).with_columns(pl.col(pl.Float64).round(2))


def train(preset, folder):
    subprocess.run([*COMMAND, "init", "line", "--preset", preset], cwd=folder, check=True)
    config = folder / "line/beltwise.toml"
    settings = tomlkit.parse(config.read_text()).unwrap()
    config.write_text(tomlkit.dumps(settings | {"learning": settings.get("learning", {}) | {"wait_frames": 64}}))
    recording(preset, 20, seed=0).write_csv(folder / "known.csv")
    options = ["--all-good"] if preset == "alarm" else ["--covariance", "full"]
    words = ["train", "known.csv", "-o", "line/line.model", "--config", "line", *options]
    subprocess.run([*COMMAND, *words], cwd=folder, check=True)


@contextmanager
def sending(folder, state, ending):
    endpoint = f"ipc://{folder}/socket"
    with subprocess.Popen([*COMMAND, "run", "line", "--state", state, "--listen", endpoint], cwd=folder) as service:
        sender = beltwise.Sender(endpoint, "belt", epoch="first")
        try:
            yield sender
            sender.flush()
        finally:
            sender.close(flush=False)
            service.send_signal(ending)


def decisions_in(outputs):
    return [decision for output in outputs if isinstance(output, Decisions) for decision in output]


def stored(state):
    """From a copy, since a reader tidies the write-ahead log."""
    with TemporaryDirectory() as scratch:
        copy = shutil.copytree(state, Path(scratch, "state"), ignore=shutil.ignore_patterns("control"))
        with closing(Journal(copy)) as journal:
            return decisions_in(record.output for record in journal.records()), journal.recover()


def expectation(state, later, seq):
    decisions, pipeline = stored(state)
    counts = dict(pipeline.counts)
    following = pipeline.push(later, "belt", seq=seq, epoch="first")
    return {"decisions": decisions, "counts": counts, "seq": seq, "following": following}


def make(preset, folder):
    train(preset, folder)
    table = recording(preset, 4, seed=1)
    episode = 4 * EPISODE_FRAMES[preset]
    stop, kill = 2 * episode, 2 * episode + 5 * episode // 8
    with sending(folder, "stopped", signal.SIGTERM) as sender:
        frames = table.select(sender.line()["channels"]).to_numpy().astype(float)
        sender.send(frames[:stop], seq=0)
        sender.flush()
        latest = stored(folder / "stopped")[0][-1]
        sender.label(latest["item"], latest["class"])
    shutil.copytree(folder / "stopped", folder / "killed", ignore=shutil.ignore_patterns("control"))
    with sending(folder, "killed", signal.SIGKILL) as sender:
        sender.send(frames[stop:kill], seq=stop)
        sender.flush()
        latest = stored(folder / "killed")[0][-1]
        sender.label(latest["item"], latest["class"])
    expected = {name: expectation(folder / name, frames[at:], at) for name, at in (("stopped", stop), ("killed", kill))}
    (folder / "expected.json").write_text(json.dumps(expected | {"frames": frames.tolist()}))

    def plain(member):
        return None if member.name.endswith(("-shm", "control")) else member.replace(uname="", gname="", deep=False)

    with tarfile.open(FOLDER / f"{preset}.tar.xz", "w:xz") as archive:
        for name in ("line", "stopped", "killed", "expected.json"):
            archive.add(folder / name, name, filter=plain)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or EPISODE_FRAMES:
        with TemporaryDirectory() as temporary:
            make(name, Path(temporary))
