"use strict";
// Whatever comes from a run enters the page through `fill`, as a text node, and never as markup.

const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");
const clock = (at) => new Date(at * 1000).toLocaleString("sv-SE");
const spelled = (text) => text.replace(CONTROL, (char) => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`);

function fill(node, children) {
  const kept = children.flat(3).filter((child) => child);
  node.replaceChildren(...kept.map((child) => (child instanceof Node ? child : spelled(child))));
  return node;
}

function html(tag, properties, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), children);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, children);
}

// Draws only what has changed, and keeps open what the reader opened.
function update(id, data, draw) {
  const node = byId(id);
  const key = JSON.stringify([data, innerWidth]);
  if (node.drawn === key) return;
  node.drawn = key;
  const open = new Map([...node.querySelectorAll("details")].map((each) => [each.key, each.open]));
  fill(node, ["…"]); // An empty section is hidden, and so has no width to draw to.
  fill(node, [draw(data, node.clientWidth)]);
  for (const each of node.querySelectorAll("details")) each.open = open.get(each.key) ?? each.open;
}
