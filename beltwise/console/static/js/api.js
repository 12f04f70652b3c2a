// Talking to the console's server.

// The token leaves the address bar at once, so that a shared screen does not give it away. All tabs share it.
function takeToken() {
  if (location.hash) localStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", location.pathname + location.search);
}
takeToken();
addEventListener("hashchange", () => {
  takeToken();
  location.reload();
});

/** It rejects with a whole sentence. With `seconds`, a console that hangs counts as one that is gone. */
export async function ask(name, body = {}, seconds = null) {
  const request = {
    method: "POST",
    headers: { "X-Token": localStorage.getItem("token") ?? "" },
    body: JSON.stringify(body),
    signal: seconds && AbortSignal.timeout(1000 * seconds),
  };
  const response = await fetch(`api/${name}${location.search}`, request).catch(() => {
    throw new Error("The console does not answer. Start `beltwise tune` again.");
  });
  const answer = await response.json().catch(() => ({ error: "the console failed; see its terminal" }));
  // A message may begin with a path or a setting's name, which must keep its case.
  if (!response.ok) throw new Error(`${answer.error.replace(/^[a-z](?=[a-z']*,? )/, (first) => first.toUpperCase())}.`);
  return answer;
}

/** Runs `work` once at a time. Calls that come meanwhile make it run just once more, and wait for that. */
export function coalesced(work) {
  let running = null;
  let isWanted = false;
  async function run() {
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    isWanted = true;
    return (running ??= run());
  };
}
