"use strict";
// What the other scripts build the page from. `html` and `svg` make an element of a tag, attributes and children.
// Children may be nested lists, and those that are false or empty are left out.

const data = JSON.parse(document.getElementById("data").textContent);
const section = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((largest, item) => Math.max(largest, of(item)), 1);
const place = (file, line) => `${file.length > 40 ? "…/" + file.split("/").pop() : file}:${line}`;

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
const lineLink = (file, line) =>
  html("button", {class: "link", onclick: () => goToLine(file, line)}, place(file, line));

// A column is its heading, the value to sort by, and how to show that. The table starts sorted by the column `sorted`.
function sortableTable(columns, rows, sorted) {
  const MOST_ROWS = 500;
  const body = html("tbody", {});
  const isCount = (value) => rows.length > 0 && typeof value(rows[0]) === "number";
  const kinds = columns.map(([, value]) => ({class: isCount(value) ? "count" : ""}));
  const heads = columns.map(([name], index) =>
    html("th", {...kinds[index], scope: "col"}, html("button", {onclick: () => sortBy(index)}, name)),
  );

  function drawRow(row) {
    const cells = columns.map(([, value, render], index) =>
      html("td", kinds[index], render ? render(value(row), row) : value(row)),
    );
    return html("tr", {}, cells);
  }

  // Counts fall at first and texts rise. A second click turns the order round.
  function sortBy(index) {
    const [, value] = columns[index];
    const before = heads[index].getAttribute("aria-sort");
    const falls = before ? before === "ascending" : isCount(value);
    for (const head of heads) head.removeAttribute("aria-sort");
    heads[index].setAttribute("aria-sort", falls ? "descending" : "ascending");
    const order = new Intl.Collator("en", {numeric: true}).compare;
    const compare = isCount(value) ? (a, b) => value(a) - value(b) : (a, b) => order(value(a), value(b));
    const ordered = [...rows].sort((a, b) => (falls ? compare(b, a) : compare(a, b)));
    show(body, ordered.slice(0, MOST_ROWS).map(drawRow));
  }

  sortBy(columns.findIndex(([name]) => name === sorted));
  const caption = rows.length > MOST_ROWS && html("caption", {}, `The first ${MOST_ROWS} of ${count(rows.length)}`);
  return html("div", {class: "scroll"}, html("table", {}, caption, html("thead", {}, html("tr", {}, heads)), body));
}
