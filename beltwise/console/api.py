"""The console's API: each method answers one request of the page.

The page holds only what its user has typed. Each answer lays that on what is in force now, and each change names the
version that its user was shown.
"""

import getpass
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from beltwise.console import saving
from beltwise.console.changes import LIMIT, SENSITIVITY, Tunables
from beltwise.console.data_sources import FixedItems, with_costs
from beltwise.console.drafts import drafted
from beltwise.console.edits import Edits, number_in
from beltwise.console.items import Review
from beltwise.console.labelling import LabelQueue, give_label
from beltwise.console.live import Live
from beltwise.console.overview import is_alarm, version_of
from beltwise.console.regions import Regions, drawable
from beltwise.console.tuning import TuningSession
from beltwise.detectors.decisions.policy import UNKNOWN
from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import Settings
from beltwise.stream.clients.alarms import Alarms
from beltwise.stream.clients.control import status_of
from beltwise.stream.log import Labelling
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.reports.page import as_html
from beltwise.stream.reports.period import period_of
from beltwise.stream.reports.report import report_of
from beltwise.stream.tables import open_writer


class Request(Settings):
    """Each method reads the few fields that it needs."""

    edits: Edits = Edits()
    version: str = ""
    who: str = ""
    fresh: bool = False
    """Take in a line's latest items first."""
    page: int = 0
    x: str = ""
    y: str = ""
    source: str | None = None
    item: int = 0
    label: str = ""
    was: str | None = None
    is_fair: bool = False
    find: str = ""
    accepts: bool = False
    shifts: dict[str, float] = {}
    focus: tuple[int, float | None] | None = None
    action: str = ""
    seconds: float | None = None
    since: str = ""
    until: str = ""


class ConsoleApi:
    """It works on a fixed set of items, or on the latest of a line. `config` is where a policy is saved."""

    REQUESTS = (
        *("state", "view", "items", "export", "regions", "alarms", "plan_save", "save"),
        *("activity", "shadow", "end_shadow", "queue", "label", "overrule", "handle"),
        *("plan_apply", "apply", "plan_undo", "undo", "report"),
    )

    def __init__(self, title: str, data_source: FixedItems | Live, config: Path | None = None) -> None:
        self._title, self._source, self._config = title, data_source, config
        self._session: tuple[Tunables, TuningSession] | None = None
        self._regions: Regions | None = None
        if isinstance(data_source, FixedItems) and data_source.scored:
            self._tuning()  # so that a policy which does not suit the model is refused at the start

    def state(self, request: Request) -> dict[str, Any]:
        """Asked once a second, beside any other request. So it touches neither the journal nor the items."""
        line = self._source.view() if isinstance(self._source, Live) else None
        now, version = self._source.in_force()
        return {
            "title": self._title,
            "tabs": self._tabs(),
            "version": version,
            "sensitivity": now.dials.get(SENSITIVITY),
            "account": getpass.getuser(),
            "line": line,
        }

    def view(self, request: Request) -> dict[str, Any]:
        tuning = self._tuning(request.fresh)
        draft, scored = drafted(tuning, request.edits), tuning.scored
        return tuning.view(draft.reduction, draft.limit) | {
            "controls": draft.controls(),
            "items": len(scored),
            "labelled": (scored.truth >= 0).sum() if scored.misses_known else None,
            "has_one_target": scored.raw_scores is not None,
            "has_limit": tuning.limit is not None,
            "is_weighted": scored.weights is not None,
            "misses_known": scored.misses_known,
        }

    def items(self, request: Request) -> dict[str, Any]:
        return self._review(request).lists(request.page)

    def export(self, request: Request) -> dict[str, Any]:
        with TemporaryDirectory() as folder:
            with open_writer(path := Path(folder, "flips.csv")) as writer:
                writer.write(self._review(request).flip_table())
            return {"csv": path.read_text(encoding="utf-8")}

    def regions(self, request: Request) -> dict[str, Any]:
        tuning = self._tuning()
        self._regions = regions = self._regions or Regions(tuning.scored)
        x, y = (request.x, request.y) if request.x and request.y else regions.best_pair
        rule = drafted(tuning, request.edits).reduction.rule
        return {
            "features": regions.names,
            "x": x,
            "y": y,
            "is_exact": regions.is_exact,
            "chart": regions.draw(rule, x, y),
        }

    def alarms(self, request: Request) -> dict[str, Any]:
        is_current = self._line.read_some() if isinstance(self._source, Live) else True
        rate, problems = self._sensitivity(request)
        rates = list(filter(None, [self._source.in_force()[0].dials.get(SENSITIVITY), rate]))
        view = self._source.scores.view(request.source, rates, request.focus)
        is_current = is_current and view["previewed"] == 1
        return view | {"is_changed": rate is not None, "problems": problems, "is_current": is_current}

    def plan_save(self, request: Request) -> dict[str, Any]:
        wanted, warnings = self._wanted(request)
        if LIMIT in wanted.dials and wanted.dials[LIMIT] != self._source.in_force()[0].dials[LIMIT]:
            warnings.append("The limit is a part of the model, so a config cannot hold it.")
        if self._config is None:
            return {"warnings": warnings, "toml": saving.as_toml(wanted)}
        saved, wanted = self._saved(wanted)
        plan = {"warnings": warnings, "path": str(self._config), "differences": saved.differences(wanted)}
        return plan | {"version": saved.version(self._source.in_force()[1])}

    def save(self, request: Request) -> None:
        if self._config is None:
            raise InputError("there is no config to save to; start the console with --config")
        saved, wanted = self._saved(self._wanted(request)[0])
        if saved.version(self._source.in_force()[1]) != request.version:
            raise InputError("the policy was changed from elsewhere, so nothing was saved; close this, and look again")
        saving.save(self._config, saved, wanted)

    def activity(self, request: Request) -> dict[str, Any]:
        return self._line.activity()

    def shadow(self, request: Request) -> None:
        self._line.shadow(self._wanted(request)[0].policy)

    def end_shadow(self, request: Request) -> None:
        self._line.shadow(None)

    def queue(self, request: Request) -> dict[str, Any]:
        queue = LabelQueue(self._line.caught_up())
        return queue.found(request.find) if request.find.strip() else queue.next_items()

    def label(self, request: Request) -> None:
        labelling = Labelling(request.label.strip(), request.source or "", request.item, chosen=not request.is_fair)
        give_label(self._line.state, self._line.caught_up(), labelling, request.was)

    def overrule(self, request: Request) -> None:
        self._line.history.overrule(request.source or "", request.accepts, request.shifts, request.who)

    def handle(self, request: Request) -> None:
        status = status_of(self._line.state)
        known = [*status["alarms"], *status["closed_alarms"]]
        if any(each["id"] == request.item and version_of(each) != request.version for each in known):
            raise InputError("the alarm has changed meanwhile, so nothing was done; look at it again")
        alarms = Alarms(self._line.state, by=request.who.strip() or getpass.getuser())
        name = request.label.strip() or None
        alarms.handle(request.action, request.item, status["revision"], seconds=request.seconds, name=name)

    def plan_apply(self, request: Request) -> dict[str, Any]:
        self._line.ask()
        now, version = self._line.in_force()
        wanted, warnings = self._wanted(request, fresh=True)
        plan = {"version": version, "differences": now.differences(wanted), "warnings": warnings}
        if "threshold" not in self._tabs():
            return plan
        tuning = self._tuning()
        warnings += self._line.follower.cautions
        reduction, limit, *_ = drafted(tuning, request.edits)
        if added := ", ".join(sorted(set(reduction.rule.actions) - {*tuning.before.rule.actions, UNKNOWN})):
            warnings.append(
                f"The line will send actions that it does not send now: {added}. The actuators must know them."
            )
        if wanted.dials.get(LIMIT) != now.dials.get(LIMIT):
            warnings.append(
                "A new limit makes a new model, so what the line has learnt, and any correction, starts afresh."
            )
        return plan | {
            "items": len(tuning.scored),
            "flips": tuning.flipped(reduction, tuning.actions(reduction, limit)).sum(),
        }

    def apply(self, request: Request) -> None:
        self._line.ask()
        self._line.history.apply(request.version, self._wanted(request)[0], request.who)
        self._line.shadow(None)
        self._line.ask()

    def plan_undo(self, request: Request) -> dict[str, Any]:
        self._line.ask()
        change = self._line.history.undoable(self._line.status)
        differences = Tunables.differences(*change.ends[::-1]) if change else []
        return {"version": self._line.in_force()[1], "who": change and change.who, "differences": differences}

    def undo(self, request: Request) -> None:
        self._line.history.undo(request.version, request.who)
        self._line.ask()

    def report(self, request: Request) -> dict[str, Any]:
        """It reads the journal by itself, beside any other request."""
        try:
            period = period_of(request.since.strip(), request.until.strip())
        except InputError as error:
            raise InputError(str(error).replace("--since", "From").replace("--until", "Until")) from None
        report = report_of(self._line.state, *period)
        return {"html": as_html(report), "json": json.dumps(report, indent=2)}

    @property
    def _line(self) -> Live:
        if not isinstance(self._source, Live):
            raise InputError("the console follows no line; start it with --state")
        return self._source

    def _tabs(self) -> list[str]:
        source = self._source
        if isinstance(source, FixedItems):
            tabs = ["alarms"] if source.has_alarms else []
            return tabs + _tuning_tabs(len(drawable(source.scored.model)) > 1) if source.scored else tabs
        if not source.has_journal:
            return ["overview"]
        status = source.status
        has_classes = len(status["contexts"][MAIN]["priors"]) > 1
        if is_alarm(status):
            return ["overview", "alarms", *(_tuning_tabs(has_features=True) if has_classes else ())]
        has_features = has_classes and (len(status["channels"]) > 1 or status["is_sequential"])
        return ["overview", "labels", *_tuning_tabs(has_features)]

    def _tuning(self, fresh: bool = False) -> TuningSession:
        """A line's items stay as they are while a draft is weighed on them, unless what is in force changes."""
        now, _ = self._source.in_force()
        if self._session is None or self._session[0] != now or (fresh and isinstance(self._source, Live)):
            scored, limit = self._source.latest()
            policy = now.policy if scored.raw_scores is None else with_costs(now.policy, scored.classes[1], limit)
            self._session, self._regions = (now, TuningSession(scored, policy, limit)), None
        return self._session[1]

    def _review(self, request: Request) -> Review:
        draft = drafted(self._tuning(), request.edits)
        return Review(self._tuning(), draft.reduction, draft.limit)

    def _sensitivity(self, request: Request) -> tuple[float | None, list[tuple[tuple[str, ...], str]]]:
        """The rate, if another one is typed, and any problem with that field."""
        for typed in request.edits.typed:
            if typed.field == ("sensitivity",) and (now := self._source.in_force()[0].dials.get(SENSITIVITY)):
                try:
                    rate = float(f"{number_in(typed) / 100:.10g}")
                except InputError as error:
                    return None, [(typed.field, str(error))]
                return None if rate == now else rate, []
        return None, []

    def _wanted(self, request: Request, fresh: bool = False) -> tuple[Tunables, list[str]]:
        """What the edits make of what is in force, and what should be known before that is used."""
        (policy, dials), _ = self._source.in_force()
        rate, problems = self._sensitivity(request)
        dials, warnings = dials | ({SENSITIVITY: rate} if rate else {}), []
        if "threshold" in self._tabs():
            tuning = self._tuning(fresh)
            draft = drafted(tuning, request.edits)
            problems += draft.problems.items()
            warnings = tuning.warnings(draft.reduction)
            if tuning.limit is None or (draft.policy != tuning.policy and not policy.is_capped):
                policy = draft.policy
            if LIMIT in dials and draft.limit is not None:
                dials[LIMIT] = draft.limit
        if problems:
            raise InputError(f"a field is not right. {problems[0][1].removesuffix('.')}")
        return Tunables(policy, dials), warnings

    def _saved(self, wanted: Tunables) -> tuple[Tunables, Tunables]:
        """What the config says now, and as much of what is wanted as a config can say."""
        assert self._config is not None
        dials = {name: value for name, value in wanted.dials.items() if name != LIMIT}
        saved = saving.stated_in(self._config, self._source.in_force()[0].dials)
        return Tunables(saved.policy, {name: saved.dials[name] for name in dials}), wanted._replace(dials=dials)


def _tuning_tabs(has_features: bool) -> list[str]:
    return ["threshold", "items", "features"] if has_features else ["threshold", "items"]
