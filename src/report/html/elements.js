"use strict";
// What the other scripts build the page from. `html` and `svg` make an element of a tag, attributes and children.
// Children may be nested lists, and those that are false or empty are left out.

const data = JSON.parse(document.getElementById("data").textContent);
const section = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((largest, item) => Math.max(largest, of(item)), 1);
const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

function bytes(number) {
  const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  const rounded = Number((number / 1024 ** power).toFixed(1));
  return `${rounded} ${UNITS[power]}`;
}

// A string among the children becomes a text node, so no user's text is ever read as markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const add = (parent, ...children) => fill(parent, {}, children);

function show(parent, ...children) {
  parent.replaceChildren();
  add(parent, children);
}

const picture = (width, height, label, ...children) =>
  svg("svg", {width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label}, children);
const box = (kind, x, y, width, height, tip) =>
  svg("rect", {class: kind, x, y, width, height}, tip && svg("title", {}, tip));
const legendEntry = ([kind, text]) => html("span", {}, picture(10, 10, "", box(kind, 0, 0, 10, 10)), text);
const legend = (entries) => html("p", {class: "key faint"}, Object.entries(entries).map(legendEntry));
const panel = (attributes, ...children) => html("div", {class: "panel", tabindex: 0, ...attributes}, children);
const aside = (...children) => html("p", {class: "faint"}, children);
const action = (onclick, ...children) => html("button", {class: "link", onclick}, children);
