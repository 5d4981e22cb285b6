// Keeps the page up to date: a run from its stream of patches, and a list by asking again.

import { localised, morph, parse } from "./dom.js";
import { restoreDrafts } from "./forms.js";

const RETRY_MS = 1000;
const REFRESH_MS = 3000;
const HIDDEN_MS = 10000;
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

async function redraw(part) {
  const page = await reread();
  if (!page) return;
  morph(part, localised(page.getElementById(part.id)));
  document.title = page.title;
}

async function refresh(list) {
  await redraw(list);
  setTimeout(refresh, document.hidden ? HIDDEN_MS : REFRESH_MS, list);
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
    document.title = byId("standing").dataset.title;
    // Another tab, or a terminal, may have changed the criteria.
    const box = byId("until");
    if (box && box.value === box.defaultValue) box.value = box.defaultValue = byId("actions").dataset.criteria;
    restoreDrafts();
    // The card takes the focus, and not its button: a stray key must approve nothing.
    const asking = document.querySelector(".asking");
    const isIdle = document.activeElement.matches("body, main, #go");
    if (asking && asking !== asked && isIdle) asking.focus({ preventScroll: true });
    asked = asking;
    if (atEnd) toEnd();
  }

  async function retitle() {
    const response = await fetch(`${location.pathname}/title`).catch(() => null);
    if (!document.hidden) return;
    if (response?.ok) document.title = await response.json();
    clearTimeout(retry);
    retry = setTimeout(retitle, REFRESH_MS);
  }

  // A browser has six connections to a server, so a hidden tab gives its own back.
  function connect() {
    source?.close();
    clearTimeout(retry);
    if (document.hidden) return retitle();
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
for (const part of document.querySelectorAll("[data-reread]")) {
  document.addEventListener("sent", async () => {
    await redraw(part);
    if (document.activeElement === document.body) part.focus({ preventScroll: true });
  });
}
document.querySelectorAll("[data-live]").forEach(follow);
