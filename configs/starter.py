"""The commented config that `beltwise init` writes."""

from collections.abc import Mapping

import tomlkit

from beltwise.configs.schema import PRESETS
from beltwise.detectors.decisions.policy import EJECT, PASS, UNKNOWN, Policy
from beltwise.detectors.errors import InputError, suggestion

_EXAMPLE_POLICY = """\
[policy]
# With nothing set, the priors are the training shares and every error costs 1.
# For two classes, this is enough:
# target = "grenade"
# prior = 0.01
# miss = 500
# false_alarm = 5

# For any classes and actions, give the line's mix, and what each action costs for each true class:
# priors = { apple = 0.99, grenade = 0.01 }
# loss.apple = { jam = 0, "bomb squad" = 5 }
# loss.grenade = { jam = 500, "bomb squad" = 1 }
"""
_ALARM_POLICY = """\
[policy]
# An alarm needs none. Its sensitivity is front_end.monitor.false_alarm_rate.
"""


def starter_config(
    preset: str,
    columns: Mapping[str, object],
    shares: Mapping[str, float],
    good: str | None,
    priors: dict[str, float] | None,
) -> str:
    """`shares` are those of a table's classes, if there is one, and `priors` the line's own, if they are known.

    With a `good` class the actions are to pass and to eject. Without, each class has its own bin.
    """
    feeds = {path.stem: path for path in sorted(PRESETS.glob("feeds/*.toml"))}
    if preset not in feeds:
        raise InputError(f"--preset: {preset!r} is not a kind of feed; {suggestion(preset, feeds)}")
    Policy(priors=priors)  # it refuses shares that do not add up
    parts = {
        "data": tomlkit.dumps({"label": "label", **columns}).rstrip(),
        "policy": _policy(shares, good, priors) if shares else _ALARM_POLICY if preset == "alarm" else _EXAMPLE_POLICY,
        "feed": feeds[preset].read_text(encoding="utf-8"),
    }
    return (PRESETS / "starter.txt").read_text(encoding="utf-8").format_map(parts)


def _policy(shares: Mapping[str, float], good: str | None, priors: Mapping[str, float] | None) -> str:
    keys = {name: tomlkit.key(name).as_string() for name in shares}
    lines = ["[policy]", "# An item that cannot be trusted gets this action."]
    if good is None:
        lines += [
            f'fallback = "{UNKNOWN}"       # which says just that, and is charged as the worst; or name a bin',
            "",
        ]
        loss = {name: {keys[other]: int(other != name) for other in shares} for name in shares}
    else:
        lines += [f'fallback = "{EJECT}"', ""]
        loss = {name: {PASS: int(name != good), EJECT: int(name == good)} for name in shares}
    if priors:
        lines += ["# The mix of classes on the line.", "[policy.priors]"]
        lines += [f"{keys[name]} = {share:.6g}" for name, share in priors.items()]
    else:
        lines += [
            "# FILL IN the mix of classes on the line, and take the # off. These, the table's shares, are used",
            "# until then. A table is usually rich in rare classes, and its shares then misplace many common items.",
            "# [policy.priors]",
            *(f"# {keys[name]} = {share:.4g}" for name, share in shares.items()),
        ]
    lines += ["", "# FILL IN what each action costs for each true class, in any one unit.", "[policy.loss]"]
    if good is None:
        lines.append(
            "# Each row is a class, and each key in it a bin. Bins may be renamed, added or shared by classes."
        )
    for name, row in loss.items():
        lines.append(f"{keys[name]} = {{ {', '.join(f'{action} = {cost}' for action, cost in row.items())} }}")
    return "\n".join(lines) + "\n"
