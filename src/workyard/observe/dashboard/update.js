// The page is changed in place, so that an update takes away no focus, scroll position or selection.
// Nodes that come and go, such as a table's rows, have a `data-key` by which they are found again.

// A part in which text is selected stays as it is, and says so, until the selection ends.
function update(id, data, draw) {
  const node = byId(id);
  const drawn = JSON.stringify([data, innerWidth, location.hash]);
  const isPaused = node.drawn !== drawn && node.hasChildNodes() && hasSelection(node);
  node.classList.toggle("paused", isPaused);
  if (isPaused || node.drawn === drawn) return;
  if (!node.hasChildNodes()) fill(node, ["…"]); // An empty section is hidden, and so has no width to draw to.
  patchChildren(node, html("div", {}, draw(data, node.clientWidth)));
  node.drawn = node.querySelector(".outdated") ? null : drawn;
}

function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Without a key, a node is known by its tag and by how many like it come before.
function childrenByKey(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((child) => {
    const name = `${child.nodeName} ${child.dataset?.key ?? ""}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${name} ${counts.get(name)}`, child];
  }));
}

function patchChildren(parent, wanted) {
  const [before, after] = [childrenByKey(parent), childrenByKey(wanted)];
  const focused = [...before.values()].find((child) => child.contains(document.activeElement));
  for (const [key, child] of before) {
    if (after.has(key)) after.set(key, patch(child, after.get(key)));
    else if (child === focused) child.classList.add("outdated");
    else child.remove();
  }
  // Moving a node would take its focus, so the others move around that one.
  const children = [...after.values()];
  const isOutdated = focused && !children.includes(focused);
  let next = parent.firstChild;
  for (const child of children) {
    if (isOutdated && next === focused) next = next.nextSibling;
    if (child === next || child === focused) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function patch(node, wanted) {
  if (node instanceof Text) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue; // The reader decides what is open.
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  for (const name in { ...node.handlers, ...wanted.handlers }) node[name] = wanted.handlers?.[name] ?? null;
  node.handlers = wanted.handlers;
  patchChildren(node, wanted);
  return node;
}
