// Talking to the console's server.

// The token leaves the address bar at once, so that a shared screen does not give it away.
function takeToken() {
  if (location.hash) sessionStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", location.pathname + location.search);
}
takeToken();
addEventListener("hashchange", () => {
  takeToken();
  location.reload();
});

export async function ask(name, body = {}) {
  const headers = { "X-Token": sessionStorage.getItem("token") ?? "" };
  const response = await fetch(`api/${name}${location.search}`, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("the console does not answer; start `beltwise tune` again");
  });
  const answer = await response.json().catch(() => ({ error: "the console failed; see its terminal" }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** Runs `work` once at a time. Calls that come meanwhile make it run just once more. */
export function coalesced(work) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
}
