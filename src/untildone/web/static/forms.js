// Each form that changes something is one request to the API. `data-send` says which.

import { confirmed } from "./dom.js";

const UNREACHABLE = "The server cannot be reached. Start it again with untildone serve, then retry.";
const MOST_ATTACHED = 20e6;
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const draftKey = (field) => `${location.pathname} ${field.id}`;
const criteriaBox = () => document.getElementById("until");

async function request(path, options) {
  const response = await fetch(`/api/runs${path}`, options).catch(() => Promise.reject(new Error(UNREACHABLE)));
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: UNREACHABLE }));
  throw new Error(detail);
}

async function post(path, body, headers = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json", ...headers } };
  return (await request(path, { ...options, body: JSON.stringify(body) })).json();
}

// The key is kept until the server answers, so a retry repeats nothing, even after a reload.
async function postOnce(path, body) {
  const attached = body.attachments?.map((it) => it.name) ?? [];
  const name = `key ${location.pathname} ${body.task ?? body.message} ${criteriaBox()?.value} ${attached}`;
  const key = sessionStorage.getItem(name) ?? randomKey();
  sessionStorage.setItem(name, key);
  const answer = await post(path, body, { "Idempotency-Key": key });
  sessionStorage.removeItem(name);
  return answer;
}

async function attachments(form) {
  const files = [...form.elements.files.files];
  if (files.reduce((sum, file) => sum + file.size, 0) > MOST_ATTACHED) {
    throw new Error("The attachments are over 20 MB. Choose smaller ones.");
  }
  const read = (file) => new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",").pop() });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
  return Promise.all(files.map(read));
}

// Whichever button continues a run, it takes the criteria as they stand in the box.
async function withCriteria(send) {
  const box = criteriaBox();
  const typed = box?.value;
  await send(box && typed !== box.defaultValue ? lines(typed) : null);
  if (!box) return;
  box.defaultValue = typed;
  sessionStorage.removeItem(draftKey(box));
}

// A sender that gives false has sent nothing.
const senders = {
  async start(form, { text, until }) {
    const { run } = await postOnce("", { task: text, until: lines(until), attachments: await attachments(form) });
    sessionStorage.removeItem(draftKey(criteriaBox()));
    form.reset();
    location.assign(`/runs/${run}`);
  },
  async message(form, { text, until }) {
    const path = `/${form.dataset.run}`;
    const { working, drops } = document.getElementById("actions").dataset;
    const body = { message: text.trim() ? text : null, attachments: await attachments(form) };
    if (!body.message && (working || until === criteriaBox().defaultValue)) throw new Error("Write a message first.");
    if (working) {
      if (body.attachments.length) throw new Error("A working run takes no attachments. Stop it first, or wait.");
      await postOnce(`${path}/tell`, { message: text });
    } else {
      const calls = body.message ? JSON.parse(drops)[body.attachments.length ? 1 : 0] : [];
      const question = "A message drops the calls that wait for you. Send it anyway?";
      if (calls.length && !(await confirmed(question, [["Will not be run", calls]], "Send it"))) return false;
      await withCriteria((until) => postOnce(`${path}/message`, { ...body, until, keep_calls: !calls.length }));
    }
    form.elements.text.value = form.elements.files.value = "";
    showAttached(form.elements.files);
  },
  reply: ({ dataset }, { text }) =>
    withCriteria((until) => postOnce(`/${dataset.run}/message`, { message: text, until, keep_calls: true })),
  resume: ({ dataset }) =>
    withCriteria((until) => post(`/${dataset.run}/message`, { budget: JSON.parse(dataset.budget), until })),
  decide({ dataset }, { reason, always }, button) {
    const allow = button.value === "allow";
    const choice = allow ? { always: Boolean(always), preview: JSON.parse(dataset.preview) } : { reason };
    return withCriteria((until) => post(`/${dataset.run}/decide`, { call: dataset.call, allow, until, ...choice }));
  },
  async undo({ dataset: { run, version, path } }) {
    const query = new URLSearchParams({ version, ...(path && { path }) });
    const plan = await (await request(`/${run}/undo?${query}`)).json();
    const kept = new Set([...plan.conflicts, ...plan.lost]);
    const [removed, restored] = [plan.removed, plan.restored].map((paths) => paths.filter((it) => !kept.has(it)));
    const lists = [
      ["Will be removed", removed],
      ["Will be put back as they were", restored],
      ["Stay, since you may have changed them", plan.conflicts],
      ["Stay, since no earlier version was saved", plan.lost],
    ];
    const possible = removed.length + restored.length;
    const question = possible ? "Undo these changes? Redo brings them back." : "Nothing here can be undone.";
    if (!(await confirmed(question, lists, possible ? (kept.size ? "Undo the rest" : "Undo") : ""))) return false;
    await post(`/${run}/undo`, { paths: path ? [path] : [], version, plan: plan.token, skip_conflicts: kept.size > 0 });
  },
  redo: ({ dataset }) => post(`/${dataset.run}/redo`, {}),
  apply: ({ dataset }) => post(`/${dataset.run}/apply`, { version: dataset.version }),
  async report(form, values, button) {
    const text = await (await request(`/${form.dataset.run}/report`)).text();
    // Browsers give the clipboard only to pages on localhost or HTTPS.
    if (!navigator.clipboard) throw new Error("This browser allows no copying here. Download the report.");
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    return false;
  },
};

async function attempt(form, work) {
  const complaint = form.querySelector(".complaint");
  complaint.hidden = true;
  try {
    return (await work()) !== false;
  } catch (error) {
    complaint.textContent = error.message;
    complaint.hidden = false;
    complaint.scrollIntoView({ block: "nearest" });
    return false;
  }
}

function showAttached(input) {
  input.form.querySelector(".attached").textContent = [...input.files].map((file) => file.name).join(", ");
}

export function restoreDrafts() {
  for (const field of document.querySelectorAll("[data-send] :is(textarea, input)[id]")) {
    const draft = sessionStorage.getItem(draftKey(field));
    if (draft !== null && field.value !== draft) field.value = draft;
  }
}

const sending = new WeakSet();

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.send) return;
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  const values = Object.fromEntries(new FormData(form));
  if (await attempt(form, () => senders[form.dataset.send](form, values, event.submitter))) {
    for (const field of form.elements) if (field !== criteriaBox()) sessionStorage.removeItem(draftKey(field));
    document.dispatchEvent(new Event("sent"));
  }
  sending.delete(form);
});

document.addEventListener("click", (event) => {
  const { target } = event;
  // The second half of a double click could land on the next call's button.
  if (event.detail > 1 && target.matches(".asking button")) event.preventDefault();
  if (target.id === "stop") attempt(target.form, () => post(`/${target.form.dataset.run}/cancel`, {}));
});

document.addEventListener("input", ({ target }) => {
  if (target.type === "file") showAttached(target);
  else if (target.id && target.form?.dataset.send) sessionStorage.setItem(draftKey(target), target.value);
});

// In a box of several lines Enter starts a line, and Ctrl-Enter presses the form's own button for that.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.target.closest("textarea")?.form?.querySelector("[data-enter]")?.click();
});

// An empty filter is left out of the address.
document.querySelector("[role=search]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
