// The section "Source": the listing with heat in its gutter, the chosen line's details, and the table of figures.

const rowKey = ({file, line, kernel, space, op}) => JSON.stringify([file, line, kernel, space, op]);
const wholeRows = new Map(data.rows.map((row) => [rowKey(row), row]));
const kernelChoice = html("select", {});
const launchChoice = html("select", {});
const fileChoice = html("select", {});
const listing = html("div", {
  class: "scroll listing",
  role: "group",
  "aria-label": "Source; the arrow keys move between lines",
  onkeydown: moveByArrow,
});
const detail = panel({"aria-live": "polite"});
const figures = html("div", {});
const option = (value, text) => html("option", {value}, text);

function chosenRows() {
  const launch = data.launches[launchChoice.value];
  if (!launch) return data.rows.filter((row) => !kernelChoice.value || row.kernel === kernelChoice.value);
  return launch.rows.map(([file, line, space, op, requests, bytes, cost, ideal, wasted]) => {
    const row = {file, line, kernel: launch.kernel, space, op, requests, bytes, cost, ideal, wasted};
    return {...wholeRows.get(rowKey(row)), ...row};
  });
}

const isAt = (file, line) => (row) => row.file === file && row.line === line;
const findingsAt = (file, line) =>
  data.findings.filter(({places}) => places.some((at) => at[0] === file && at[1] === line));
const findingPlaces = data.findings.flatMap(({places}) => places).map(([file, line]) => ({file, line}));

function drawDetail(row) {
  const unit = row.space === "shared" ? "wavefronts" : "sectors";
  const cost = row.cost > 0 && `, ${count(row.cost)} ${unit} against an ideal of ${count(row.ideal)}`;
  return [
    html("h3", {}, `${place(row.file, row.line)}: ${row.space} ${row.op} in ${row.kernel}`),
    html("p", {class: row.wasted ? "bad" : "faint"}, `${count(row.requests)} requests`, cost),
    drawWarp(row),
    row.advice && html("p", {}, html("b", {}, "Cure: "), row.advice.cure),
  ];
}

// Returns the line's button, if it has one.
function chooseLine(line) {
  const MOST_DETAILS = 12;
  let chosen;
  for (const button of listing.querySelectorAll("button")) {
    const isChosen = Number(button.dataset.line) === line;
    button.setAttribute("aria-current", isChosen);
    button.tabIndex = isChosen ? 0 : -1;
    if (isChosen) chosen = button;
  }
  const file = fileChoice.value;
  const findings = findingsAt(file, line).map(({text}) => html("pre", {}, text));
  const rows = chosenRows().filter(isAt(file, line));
  rows.sort((a, b) => b.wasted - a.wasted);
  show(detail, findings, rows.slice(0, MOST_DETAILS).map(drawDetail));
  return chosen;
}

function reveal(button) {
  if (button) listing.scrollTop = button.offsetTop - listing.clientHeight / 2;
  return button;
}

function moveByArrow(event) {
  const buttons = [...listing.querySelectorAll("button")];
  const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
  const next = step && buttons[buttons.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  chooseLine(Number(next.dataset.line)).focus();
}

// By line: the bytes that it used and wasted.
function heatsOf(rows) {
  const heats = new Map();
  for (const row of rows) {
    const {used, wasted} = heats.get(row.line) ?? {used: 0, wasted: 0};
    heats.set(row.line, {used: used + row.bytes, wasted: wasted + row.wasted});
  }
  return heats;
}

// A line that has only a finding gets a full bar of waste.
function drawHeat(heat, hasFinding, hottest) {
  const bar = (part) => html("i", {style: `width:${part === 0 ? 0 : Math.max(3, (100 * part) / hottest)}%`});
  if (!heat) return html("span", {class: "heat", title: ""}, hasFinding && [bar(0), bar(hottest)]);
  const title = `${bytes(heat.used)} used, ${bytes(heat.wasted)} wasted`;
  return html("span", {class: "heat", title}, bar(heat.used), bar(heat.wasted));
}

// Without the file's text, the lines that have figures stand in for it.
function linesOf(file, heats) {
  const source = data.sources.find(({name}) => name === file);
  if (source) return source.lines;
  return [...heats.keys()].sort((a, b) => a - b).map((line) => [line, ""]);
}

function drawListing() {
  const file = fileChoice.value;
  const rows = chosenRows().filter((row) => row.file === file);
  const heats = heatsOf(rows);
  const found = new Set(findingPlaces.filter((at) => at.file === file).map((at) => at.line));
  const hottest = most([...heats.values()], ({used, wasted}) => used + wasted);
  const lines = linesOf(file, heats);
  function drawLine([line, text], index) {
    const followsGap = index > 0 && lines[index - 1][0] !== line - 1;
    const kind = followsGap ? "elided" : "";
    const parts = [drawHeat(heats.get(line), found.has(line), hottest), html("span", {class: "number"}, line), text];
    if (!heats.has(line) && !found.has(line)) return html("div", {class: kind}, parts);
    return html("button", {"data-line": line, onclick: () => chooseLine(line), class: kind}, parts);
  }
  show(listing, lines.map(drawLine));
  const [firstFound] = found;
  const [worst] = rows.sort((a, b) => b.wasted - a.wasted || b.bytes - a.bytes);
  reveal(chooseLine(firstFound ?? worst?.line));
}

function drawFigures() {
  const rows = chosenRows();
  const before = fileChoice.value;
  const files = new Set([...findingPlaces, ...rows].map(({file}) => file));
  show(
    fileChoice,
    [...files].map((file) => option(file, file)),
  );
  if (files.has(before)) fileChoice.value = before;
  const columns = [
    ["line", (row) => `${row.file}:${row.line}`, (_, row) => lineLink(row.file, row.line)],
    ["kernel", (row) => row.kernel],
    ["space", (row) => row.space],
    ["op", (row) => row.op],
    ["requests", (row) => row.requests, count],
    ["cost", (row) => row.cost, count],
    ["ideal", (row) => row.ideal, count],
    ["used", (row) => row.bytes, bytes],
    ["wasted", (row) => row.wasted, bytes],
  ];
  show(figures, rows.length > 0 && sortableTable(columns, rows, "wasted"));
  drawListing();
}

function chooseKernel() {
  const isOffered = ({kernel}) => !kernelChoice.value || kernel === kernelChoice.value;
  const offer = (launch, index) => isOffered(launch) && option(index, `${launch.name}: ${launch.kernel}`);
  show(launchChoice, option("", "all"), data.launches.map(offer));
  drawFigures();
}

function goToLine(file, line) {
  if (!chosenRows().some(isAt(file, line))) {
    kernelChoice.value = "";
    chooseKernel();
  }
  fileChoice.value = file;
  drawListing();
  section("source").scrollIntoView();
  reveal(chooseLine(line))?.focus({preventScroll: true});
}

const kernels = [...new Set(data.rows.map((row) => row.kernel))].sort();
add(
  kernelChoice,
  option("", "all"),
  kernels.map((kernel) => option(kernel, kernel)),
);
kernelChoice.onchange = chooseKernel;
launchChoice.onchange = drawFigures;
fileChoice.onchange = drawListing;
add(
  section("source"),
  data.rows.length > 0 && html("label", {}, "Kernel", kernelChoice),
  data.launches.length > 0 && html("label", {}, "Launch", launchChoice),
  html("label", {}, "File", fileChoice),
  html("div", {class: "columns"}, listing, detail),
  figures,
);
chooseKernel();
