// Tables that sort by any column. The order is part of the view, as the column's name after "-" if it falls.

const textColumn = (name, value, draw = value) => ({name, value, draw, isCount: false});
const countColumn = (name, value, format) => ({name, value, draw: (row) => format(value(row)), isCount: true});

// `choice` names the table's order in the view. `rows` is asked again when one of the choices in `follows` changes.
function sortableTable({columns, rows, choice, usualOrder, follows = []}) {
  const MOST_ROWS = 500;
  const collator = new Intl.Collator("en", {numeric: true});
  const kindOf = (column) => (column.isCount ? "count" : "");
  const heads = columns.map((column) =>
    html("th", {class: kindOf(column), scope: "col"}, html("button", {onclick: () => sortBy(column)}, column.name)),
  );
  const caption = html("caption", {});
  const body = html("tbody", {});
  const table = html("table", {}, caption, html("thead", {}, html("tr", {}, heads)), body);
  const frame = html("div", {class: "scroll"}, table);

  function parseOrder(text = "") {
    const column = columns.find(({name}) => text === name || text === `-${name}`);
    return column && {column, falls: text.startsWith("-")};
  }
  const currentOrder = () => parseOrder(view[choice]) ?? parseOrder(usualOrder);

  // Counts fall at first and texts rise. A second click turns the order round.
  function sortBy(column) {
    const before = currentOrder();
    const falls = before.column === column ? !before.falls : column.isCount;
    changeView({[choice]: falls ? `-${column.name}` : column.name});
  }

  function drawRow(row) {
    const cells = columns.map((column) => html("td", {class: kindOf(column)}, column.draw(row)));
    return html("tr", {}, cells);
  }

  function draw() {
    const {column, falls} = currentOrder();
    for (const head of heads) head.removeAttribute("aria-sort");
    heads[columns.indexOf(column)].setAttribute("aria-sort", falls ? "descending" : "ascending");
    const {value, isCount} = column;
    const compare = isCount ? (a, b) => value(a) - value(b) : (a, b) => collator.compare(value(a), value(b));
    const ordered = [...rows()].sort((a, b) => (falls ? compare(b, a) : compare(a, b)));
    show(body, ordered.slice(0, MOST_ROWS).map(drawRow));
    show(caption, ordered.length > MOST_ROWS && `The first ${MOST_ROWS} of ${count(ordered.length)} in this order`);
    frame.hidden = ordered.length === 0;
  }

  watch([choice, ...follows], draw);
  return frame;
}
