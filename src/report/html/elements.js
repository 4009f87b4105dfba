"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const section = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((largest, item) => Math.max(largest, of(item)), 1);
const place = (file, line) => `${file.length > 40 ? "…/" + file.split("/").pop() : file}:${line}`;

function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${+(number / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// A string among the children becomes a text node, so no user's text is ever read as markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}
const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const s = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const add = (parent, ...children) => fill(parent, {}, children);
const show = (parent, ...children) => (parent.replaceChildren(), add(parent, children));

const picture = (width, height, label, ...children) =>
  s("svg", {width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label}, children);
const box = (kind, x, y, width, height, tip) =>
  s("rect", {class: kind, x, y, width, height}, tip && s("title", {}, tip));
const key = (entries) =>
  h("p", {class: "key faint"}, Object.entries(entries).map(([kind, text]) =>
    h("span", {}, picture(10, 10, "", box(kind, 0, 0, 10, 10)), text)));
const lineLink = (file, line) =>
  h("button", {class: "link", onclick: () => goToLine(file, line)}, place(file, line));

// A column is its heading, the value to sort by, and how to show that. It starts sorted by column `sorted`.
function sortableTable(columns, rows, sorted) {
  const MOST_ROWS = 500;
  const body = h("tbody", {});
  const isCount = (value) => rows.length > 0 && typeof value(rows[0]) === "number";
  const kinds = columns.map(([, value]) => ({class: isCount(value) ? "count" : ""}));
  const heads = columns.map(([name], index) =>
    h("th", {...kinds[index], scope: "col"}, h("button", {onclick: () => sortBy(index)}, name)));
  function sortBy(index) {
    const value = columns[index][1], before = heads[index].getAttribute("aria-sort");
    const falls = before ? before === "ascending" : isCount(value);
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[index].setAttribute("aria-sort", falls ? "descending" : "ascending");
    const order = new Intl.Collator("en", {numeric: true}).compare;
    const compare = isCount(value) ? (a, b) => value(a) - value(b) : (a, b) => order(value(a), value(b));
    const shown = [...rows].sort((a, b) => (falls ? compare(b, a) : compare(a, b))).slice(0, MOST_ROWS);
    show(body, shown.map((row) => h("tr", {}, columns.map(([, value, render = (same) => same], column) =>
      h("td", kinds[column], render(value(row), row))))));
  }
  sortBy(sorted);
  const caption = rows.length > MOST_ROWS && h("caption", {}, `The first ${MOST_ROWS} of ${count(rows.length)}`);
  return h("div", {class: "scroll"}, h("table", {}, caption, h("thead", {}, h("tr", {}, heads)), body));
}
