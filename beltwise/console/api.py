"""The console's API: each method answers one request of the page."""

import getpass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from beltwise.configs.schema import read_config
from beltwise.console import changes
from beltwise.console.edits import Edit, differences, written
from beltwise.console.items import Review
from beltwise.console.live import Live
from beltwise.console.regions import Regions, drawable
from beltwise.console.tuning import TuningSession
from beltwise.detectors.decisions.policy import UNKNOWN, Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import Settings
from beltwise.stream.clients.control import settings_in_force
from beltwise.stream.evaluation.two_class import TwoClassReduction
from beltwise.stream.tables import open_writer


class Request(Settings):
    """The page keeps the draft, and sends it with whatever else a method needs."""

    policy: Policy | None = None
    target: str | None = None
    edit: Edit | None = None
    x: str = ""
    y: str = ""
    before: Policy = Policy()
    who: str = ""
    rejects_only: bool = False
    source: str = ""
    item: int = 0
    label: str = ""


class ConsoleApi:
    """It tunes on a fixed set of items, or on the latest of a running line. `config` is where a policy is saved."""

    REQUESTS = (
        *("start", "view", "items", "export", "regions", "plan_save", "save"),
        *("live", "shadow", "label", "plan_apply", "apply", "plan_undo", "undo"),
    )

    def __init__(self, title: str, data_source: TuningSession | Live, config: Path | None = None) -> None:
        self._title = title
        self._data_source = data_source
        self._config = config
        self._refresh()

    def _refresh(self) -> None:
        data_source = self._data_source
        if isinstance(data_source, Live):
            data_source.follower.advance()
            data_source = TuningSession(data_source.follower.scored(), data_source.follower.pipeline.settings.policy)
        self._tuning = data_source
        self._regions: Regions | None = None

    def start(self, request: Request) -> dict[str, Any]:
        """For a line, it takes in the latest items and the policy in force."""
        self._refresh()
        scored = self._tuning.scored
        return {
            "title": self._title,
            "items": len(scored),
            "labelled": (scored.truth >= 0).sum() if scored.misses_known else None,
            "classes": scored.classes,
            "features": drawable(scored.model),
            "policy": written(self._tuning.policy),
            "has_line": isinstance(self._data_source, Live),
            "has_one_target": scored.raw_scores is not None,
            "is_weighted": scored.weights is not None,
            "misses_known": scored.misses_known,
            "account": getpass.getuser(),
        }

    def view(self, request: Request) -> dict[str, Any]:
        costed = draft = request.policy or self._tuning.policy
        if request.edit is not None:
            costed, draft = self._tuning.edited(costed, request.target, request.edit)
        return self._tuning.view(self._tuning.reduction(draft, request.target)) | {"costed": written(costed)}

    def items(self, request: Request) -> dict[str, Any]:
        return Review(self._tuning, self._draft(request)).lists()

    def export(self, request: Request) -> dict[str, Any]:
        with TemporaryDirectory() as folder:
            with open_writer(path := Path(folder, "flips.csv")) as writer:
                writer.write(Review(self._tuning, self._draft(request)).flip_table())
            return {"csv": path.read_text(encoding="utf-8")}

    def regions(self, request: Request) -> dict[str, Any]:
        self._regions = self._regions or Regions(self._tuning.scored)
        return self._regions.draw(self._draft(request).rule, request.x, request.y)

    def plan_save(self, request: Request) -> dict[str, Any]:
        draft = self._draft(request)
        policy = draft.rule.policy
        plan: dict[str, Any] = {"warnings": self._tuning.warnings(draft)}
        if self._config is None:
            return plan | {"toml": changes.as_toml(policy)}
        return plan | {"path": str(self._config), "differences": differences(read_config(self._config).policy, policy)}

    def save(self, request: Request) -> None:
        if self._config is None:
            raise InputError("there is no config to save to; start the console with --config")
        changes.save_policy(self._config, self._draft(request).rule.policy)

    def live(self, request: Request) -> dict[str, Any]:
        return self._line.view(request.rejects_only)

    def shadow(self, request: Request) -> None:
        """Without a policy, it ends the shadow."""
        self._line.shadow(None if request.policy is None else self._draft(request).rule.policy)

    def label(self, request: Request) -> None:
        self._line.label(request.source, request.item, request.label)

    def plan_apply(self, request: Request) -> dict[str, Any]:
        before, draft = settings_in_force(self._line.state).policy, self._draft(request)
        known, warnings = {*self._tuning.reduction(before).rule.actions, UNKNOWN}, self._tuning.warnings(draft)
        if added := ", ".join(name for name in draft.rule.actions if name not in known):
            warnings.append(
                f"The line will send actions that it does not send now: {added}. The actuators must know them."
            )
        return {"before": written(before), "differences": differences(before, draft.rule.policy), "warnings": warnings}

    def apply(self, request: Request) -> None:
        self._line.history.apply(request.before, self._draft(request).rule.policy, request.who)
        self._line.shadow(None)

    def plan_undo(self, request: Request) -> dict[str, Any]:
        change = self._line.history.undoable()
        return {"differences": differences(Policy(**change.after), Policy(**change.before)) if change else []}

    def undo(self, request: Request) -> None:
        self._line.history.undo(request.who)

    @property
    def _line(self) -> Live:
        if not isinstance(self._data_source, Live):
            raise InputError("the console follows no line; start it with --state")
        return self._data_source

    def _draft(self, request: Request) -> TwoClassReduction:
        return self._tuning.reduction(request.policy or self._tuning.policy, request.target)
