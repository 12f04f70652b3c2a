import numpy as np
from scipy.stats import multivariate_normal

from beltwise import Receiver, fit_files
from beltwise.simulators import load_scenario, simulate
from beltwise.simulators.stations import seen_by
from tests.fixtures.live_line import command, ipc, model, serve  # noqa: F401


def test_the_ideal_knows_just_what_the_stations_send():
    scenario = load_scenario("scale-and-camera")
    (stretch,) = simulate(scenario, 300)
    scale, camera = (seen_by(name, scenario, stretch) for name in scenario.stations)
    assert 0 < 300 - len(scale["key"]) < 15
    noise = np.array([scenario.sensor[name].noise for name in scenario.features])
    for item in range(300):
        readings = [
            scale["weight"][scale["key"] == item],
            *(camera[name][camera["key"] == item] for name in scenario.features[1:]),
        ]
        seen = np.flatnonzero(list(map(len, readings)))
        means, variances = [readings[at].mean() for at in seen], [noise[at] ** 2 / len(readings[at]) for at in seen]
        joint = [
            scenario.priors[name]
            * multivariate_normal(
                np.array(own.mean)[seen], np.array(own.covariance)[np.ix_(seen, seen)] + np.diag(variances)
            ).pdf(means)
            for name, (own,) in sorted(scenario.densities.items())
        ]
        np.testing.assert_allclose(stretch.items.posterior[item], joint / np.sum(joint), atol=1e-9)


def test_a_line_gets_each_item_once_and_its_label(serve, command, ipc, tmp_path):  # noqa: F811
    camera = {"channels": ["red_share", "diameter"], "segmenter": {"kind": "key"}}
    join = {"sensors": {"scale": {"channels": ["weight"]}, "camera": camera}}
    command("simulate", "scale-and-camera", "--items", 1000, "-o", "known")
    served = serve(fit_files(tmp_path / "known", {"join": join, "training": {"covariance": "shared"}}))
    command("simulate", "scale-and-camera", "--items", 1100, "--seed", 1, "--to", ipc())
    assert served.count("labels") == served.count("items") == 1100
    with Receiver(ipc()) as receiver:
        assert receiver.receive(30).last_position
