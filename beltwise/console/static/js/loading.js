// Keeping the state's copy of the server's answers up to date.

import { ask, coalesced } from "./api.js";
import { allDrawn } from "./charts.js";
import { NO_EDITS, set, state } from "./state.js";

const SECONDS_TO_ANSWER = 8;
const MILLISECONDS_BETWEEN_SLICES = 50; // of the journal, which leaves the line and other windows some of the machine

let wantsLatestItems = false;

async function loadView() {
  const [edits, fresh] = [state.edits, wantsLatestItems];
  wantsLatestItems = false;
  set({ view: await ask("view", { edits, fresh }), viewedEdits: edits });
}

/** An answer that is not whole yet leaves the rest of the last one on show. */
async function loadSlice(name, request) {
  const answer = await ask(name, request);
  set({ [name]: { ...state[name], ...answer } });
  if (!state[name].is_current) setTimeout(follow, MILLISECONDS_BETWEEN_SLICES);
}

const LOADERS = {
  overview: () => state.console.tabs.length > 1 && loadSlice("activity"),
  alarms: () => loadSlice("alarms", { edits: state.edits, ...state.trend }),
  labels: async () => state.queue?.items.length || set({ queue: await ask("queue") }),
  threshold: loadView,
  items: () => loadView().then(async () => set({ items: await ask("items", { edits: state.edits, page: state.page }) })),
  features: () => loadView().then(async () => set({ regions: await ask("regions", { edits: state.edits, ...state.pair }) })),
};

const loadTab = coalesced(async () => {
  try {
    await LOADERS[state.tab]();
    if (state.failure) set({ failure: null });
  } catch (error) {
    set({ failure: error.message });
  }
  await allDrawn();
  document.dispatchEvent(new Event("drawn"));
});

/** After something that the user did. With `fresh`, a line's latest items are taken in. */
export async function load(changes = {}, fresh = false) {
  wantsLatestItems ||= fresh;
  set({ ...changes, isBusy: true });
  await loadTab();
  set({ isBusy: false });
}

/** The tabs that go with a line, and a preview that is under way. The others hold still, unless they have nothing to show yet. */
function follow() {
  if (document.hidden || !(state.console.line || state.alarms?.previewed < 1)) return;
  const isTuning = ["threshold", "items", "features"].includes(state.tab);
  wantsLatestItems ||= isTuning && !state.view?.items;
  if (!isTuning || wantsLatestItems) loadTab();
}

export const openAlarms = () => state.console?.line?.overview?.alarms.map((alarm) => alarm.id) ?? [];

export const poll = coalesced(async () => {
  const before = state.console;
  try {
    set({ console: await ask("state", {}, SECONDS_TO_ANSWER), lost: null });
  } catch (error) {
    return set({ lost: error.message });
  }
  const newAlarms = openAlarms().filter((id) => !state.listedAlarms.includes(id));
  if (state.tab === "alarms" && newAlarms.length) set({ listedAlarms: [...state.listedAlarms, ...newAlarms] });
  const { tabs, version, account } = state.console;
  if (!tabs.includes(state.tab)) load({ tab: tabs[0], who: state.who ?? account });
  else if (version === before.version) follow();
  else {
    const notice = "The policy in force was changed from elsewhere. The figures show your own edits on top of that.";
    load({ notice: state.edits === NO_EDITS ? null : notice });
  }
});
