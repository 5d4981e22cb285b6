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
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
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
  const had = [...old.childNodes];
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, place) => (had[place] ? morph(had[place], node) : old.append(node)));
  had.slice(wanted.length).forEach((node) => node.remove());
}
