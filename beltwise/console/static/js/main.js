// The console of one line or recording.

import { patch } from "./dom.js";
import { poll } from "./loading.js";
import { onChange, set, state } from "./state.js";
import { page, windowTitle } from "./views/page.js";

onChange(() => {
  document.title = windowTitle();
  patch(document.getElementById("page"), page());
});
addEventListener("keydown", ({ key }) => key === "Escape" && state.help && set({ help: null }));
setInterval(poll, 1000); // in a hidden window too, whose title must show trouble
poll();
