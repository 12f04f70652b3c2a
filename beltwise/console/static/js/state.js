// All that the page knows. Views only read it, and it changes only through `set`.

export const NO_EDITS = { target: null, cap: null, typed: [] };

export const state = {
  // What the user has chosen or typed. The policy in force is not among it: only the server holds that.
  tab: null,
  edits: NO_EDITS,
  showsMatrix: false,
  throughput: "10000",
  hours: "8",
  page: 0,
  pair: {},
  trend: { source: null, focus: null },
  find: "",
  newClass: {},
  who: null,

  // The server's latest answers, each by the name of its request.
  console: null,
  view: null,
  items: null,
  regions: null,
  activity: null,
  alarms: null,
  queue: null,
  listedAlarms: [], // the numbers of all that were open while the tab was, so that none moves when another closes
  viewedEdits: null, // those that `view` is of

  // Passing things.
  lost: null, // why the console does not answer
  failure: null, // why the open tab could not be loaded
  isBusy: false,
  notice: null,
  dialog: null,
  toast: null,
  help: null,
};

let listener = () => {};
export const onChange = (render) => (listener = render);

export function set(changes) {
  Object.assign(state, changes);
  listener();
}
