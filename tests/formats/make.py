"""Writes the stored examples: `python tests/formats/make.py`.

Once a format has been released, its example must stay as it is. Give a new format a new folder.
"""

import json
import shutil
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import beltwise
from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.stream.service.service import Service

FOLDER = Path(__file__).parent / "format-1"


def serve(model, settings, stop):
    with Service({"": model}, LineSettings(learning={"wait_frames": 16}), settings) as service:
        service.run(stop.is_set)


def main():
    shutil.rmtree(FOLDER / "state", ignore_errors=True)
    (FOLDER / "state").mkdir(parents=True)
    y = np.arange(120) % 2
    X, labels = np.random.default_rng(0).normal(size=(120, 2)) + 3 * y[:, None], np.array(["apple", "grenade"])[y]
    model = beltwise.fit(X, labels)
    model.save(FOLDER / "line.model")
    with TemporaryDirectory() as folder:
        endpoint, state, stop = f"ipc://{folder}/line", Path(folder, "state"), threading.Event()
        service = threading.Thread(target=serve, args=(model, Serving(listen=endpoint, state=state), stop), daemon=True)
        service.start()
        with beltwise.Sender(endpoint, "belt") as sender, beltwise.Receiver(endpoint, name="gate") as receiver:
            sender.send(X[:4], key=list("abcd"))
            sender.label(1, labels[1])
            sender.send(X[4:6])
            decisions = [decision for _, decision in zip(range(6), receiver, strict=False)]
        stop.set()
        service.join()
        for path in (state / "journal.db", *state.glob("*.snapshot")):
            shutil.copy(path, FOLDER / "state")
    expected = {"frames": X[:6].tolist(), "posterior": model.posterior(X[:6]).tolist(), "decisions": decisions}
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
