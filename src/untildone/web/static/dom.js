// Puts the server's HTML into the page without disturbing the reader.

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return localised(template.content).firstElementChild;
}

export function localised(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const style = { dateStyle: "medium", timeStyle: "short" };
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, style);
  }
  return root;
}

// Changes only what differs, so that focus, selection, typed text and open folds survive.
export function morph(old, fresh) {
  const focused = document.activeElement;
  if (old.nodeName === fresh.nodeName) update(old, fresh);
  else old.replaceWith(fresh);
  // A node that was moved has lost the focus.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

// Nodes are the same if they have the same id, or else the same tag, first class and order.
const identity = (node) => `${node.nodeName} ${node.id || `.${node.classList?.[0] ?? ""}`}`;

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches(".complaint")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const had = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = had.get(identity(node))?.shift();
    if (twin) update(twin, node);
    return twin ?? node;
  });
  for (const left of had.values()) left.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

// Asks in a dialog. Gives true when the user presses the button that says `yes`.
export function confirmed(question, lists, yes) {
  const dialog = document.getElementById("confirm");
  const make = (tag, ...content) => {
    const element = document.createElement(tag);
    element.append(...content);
    return element;
  };
  const parts = lists.filter(([, items]) => items.length).flatMap(([heading, items]) => {
    const list = make("ul", ...items.map((item) => make("li", item)));
    return [make("h3", `${heading} (${items.length})`), list];
  });
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector(".listed").replaceChildren(...parts);
  const button = dialog.querySelector("[value=yes]");
  button.textContent = yes;
  button.hidden = !yes;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
