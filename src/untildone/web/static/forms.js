// Each form that changes something is one request to the API. `data-send` says which.

const UNREACHABLE = "The server cannot be reached. Start it again with untildone serve, then retry.";
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const draftKey = (field) => `${location.pathname} ${field.id}`;
const keys = new Map();

async function post(path, body, headers = {}) {
  const response = await fetch(`/api/runs${path}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...headers },
    body: JSON.stringify(body),
  }).catch(() => Promise.reject(new Error(UNREACHABLE)));
  const answer = await response.json().catch(() => ({ detail: UNREACHABLE }));
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

const senders = {
  async start(form, { text, until }) {
    const body = { task: text, until: lines(until) };
    // A retry after a lost answer finds the run that the first try started.
    const same = JSON.stringify(body);
    if (!keys.has(same)) keys.set(same, randomKey());
    const { run } = await post("", body, { "Idempotency-Key": keys.get(same) });
    keys.delete(same);
    form.reset();
    location.assign(`/runs/${run}`);
  },
  async message(form, { text, until }) {
    const box = form.elements.until;
    const changed = until !== box.defaultValue;
    await post(`/${form.dataset.run}/message`, { message: text, until: changed ? lines(until) : null });
    box.defaultValue = until;
    form.reset();
  },
  reply: (form, { text }) => post(`/${form.dataset.run}/message`, { message: text }),
  resume: (form) => post(`/${form.dataset.run}/message`, { budget: JSON.parse(form.dataset.budget) }),
  decide(form, { reason, always }, button) {
    const allow = button.value === "allow";
    const choice = allow ? { always: Boolean(always) } : { reason };
    return post(`/${form.dataset.run}/decide`, { call: form.dataset.call, allow, ...choice });
  },
  async undo(form) {
    if (!confirm(form.dataset.question)) return;
    await post(`/${form.dataset.run}/undo`, {});
    location.reload();
  },
};

async function attempt(form, work) {
  const complaint = form.querySelector(".complaint");
  complaint.hidden = true;
  try {
    await work();
    return true;
  } catch (error) {
    complaint.textContent = error.message;
    complaint.hidden = false;
    return false;
  }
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
    for (const field of form.elements) sessionStorage.removeItem(draftKey(field));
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
  if (target.id && target.form?.dataset.send) sessionStorage.setItem(draftKey(target), target.value);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.target.closest("#composer")?.querySelector(".primary")?.click();
});

// An empty filter is left out of the address.
document.querySelector("[role=search]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
