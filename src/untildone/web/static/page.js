// Keeps the page up to date: a run from its stream of patches, and a list by asking again.

import { localised, morph, parse } from "./dom.js";
import { restoreDrafts } from "./forms.js";

const RETRY_MS = 1000;
const REFRESH_MS = 3000;
const byId = (id) => document.getElementById(id);

function report(trouble) {
  byId("connection").textContent = trouble ?? "";
  byId("connection").hidden = !trouble;
}

// This page as the server has it now. If it has none, the banner says why.
async function reread() {
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    report(response.ok ? null : page.getElementById("why").textContent);
    return response.ok ? page : null;
  } catch {
    report("The server cannot be reached. Runs go on, and so does this page, when it is started again.");
    return null;
  }
}

async function refresh(list) {
  const page = document.hidden ? null : await reread();
  if (page) morph(list, localised(page.getElementById(list.id)));
  setTimeout(refresh, REFRESH_MS, list);
}

function follow(main) {
  const talk = byId("talk");
  const follows = !main.matches(".overview");
  const toEnd = () => follows && talk.scrollTo(0, talk.scrollHeight);
  const isAtEnd = (height) => talk.scrollHeight - talk.scrollTop - height < 60;
  let source, retry, asked, lastHeight;

  function apply({ seq, entries, regions }) {
    const atEnd = isAtEnd(talk.clientHeight);
    for (const fresh of [...entries, ...regions].map(parse)) {
      const old = byId(fresh.id);
      if (old) morph(old, fresh);
      else if (follows) talk.querySelector(".transcript").append(fresh);
    }
    main.dataset.seq = seq;
    restoreDrafts();
    // The card takes the focus, and not its button: a stray key must approve nothing.
    const asking = document.querySelector(".asking");
    if (asking && asking !== asked && !document.activeElement.value) asking.focus({ preventScroll: true });
    asked = asking;
    if (atEnd) toEnd();
  }

  // A browser has six connections to a server, so a hidden tab gives its own back.
  function connect() {
    source?.close();
    clearTimeout(retry);
    if (document.hidden) return;
    source = new EventSource(`${main.dataset.live}?after=${main.dataset.seq}`);
    source.onopen = () => report(null);
    source.onmessage = (event) => apply(JSON.parse(event.data));
    source.onerror = () => {
      source.close();
      retry = setTimeout(() => reread().then(connect), RETRY_MS);
    };
  }

  const wide = matchMedia("(min-width: 56rem)");
  const unfold = () => main.querySelectorAll(".panel").forEach((panel) => (panel.open = wide.matches));
  wide.addEventListener("change", unfold);
  document.addEventListener("visibilitychange", connect);
  document.addEventListener("sent", toEnd);
  // A phone's keyboard, or a growing text box, must not push the latest entry out of view.
  new ResizeObserver(() => {
    if (isAtEnd(lastHeight)) toEnd();
    lastHeight = talk.clientHeight;
  }).observe(talk);
  unfold();
  toEnd();
  connect();
}

// A link to a fold, such as an agent in a world's graph, opens it.
function openTarget() {
  document.querySelector("details:target")?.setAttribute("open", "");
}

addEventListener("hashchange", openTarget);
openTarget();
localised(document);
restoreDrafts();
for (const list of document.querySelectorAll("[data-refresh]")) setTimeout(refresh, REFRESH_MS, list);
document.querySelectorAll("[data-live]").forEach(follow);
