"use strict";
// Whatever comes from a run enters the page through `fill`, as a text node, and never as markup.

const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");
// The server's zone, which the times in its texts are in too.
const zone = { name: "UTC", offset_s: 0 };
const clock = (at) => `${new Date((at + zone.offset_s) * 1000).toISOString().slice(0, 19).replace("T", " ")} ${zone.name}`;
const spelled = (text) => text.replace(CONTROL, (char) => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`);

function fill(node, children) {
  const kept = children.flat(3).filter((child) => child);
  node.replaceChildren(...kept.map((child) => (child instanceof Node ? child : spelled(child))));
  return node;
}

// A function is an event handler. `false` and `undefined` leave an attribute out.
function element(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = (node.handlers ??= {})[name] = value;
    else if (value !== false && value !== undefined) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

const html = (tag, attributes, ...children) => element(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  element(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
