// The title, and the section "Summary", which is always of the whole report.

const isCheck = data.mode === "check";
const notice = (heading, ...children) => html("div", {class: "notice"}, html("b", {}, heading), children);
const paragraph = (text) => html("p", {}, text);
const card = (figure, label, isBad) =>
  html("div", {class: "card"}, html("b", {class: isBad ? "bad" : ""}, figure), label);

// Its sentences wrap. A quoted line and the caret below it would come apart if they did, so they scroll together.
function drawFindingText(text) {
  const EXCERPT = /((?:^ *\d* \|.*\n?)+)/m;
  const drawPiece = (piece, index) => (index % 2 === 1 ? html("span", {class: "excerpt"}, piece) : piece);
  return html("pre", {}, text.split(EXCERPT).map(drawPiece));
}

function drawFinding({isWarning, kernel, places, text}) {
  const distinct = new Map(places.map((at) => [place(...at), at]));
  const links = [...distinct.values()].map(([file, line]) => [lineLink(file, line, {of: kernel ?? undefined}), " "]);
  const body = [links, kernel && ["in ", kernelName(kernel)], drawFindingText(text)];
  return html("div", {class: isWarning ? "panel finding" : "notice finding"}, body);
}

function drawFaults() {
  if (data.faults.length === 0) return null;
  return [
    html("h3", {}, "Before the fault, these accesses were misaligned or outside all known memory"),
    data.faults.map(drawFinding),
    data.faults.length === data.mostFaults && aside(`No more than ${data.mostFaults} lines are listed.`),
  ];
}

// What the figures leave out.
function drawLimits() {
  const cuts = `To stay small, this page has ${data.cuts.join("; ")}. Filters on “cudainstr report” reach the rest.`;
  return [
    data.missing.length > 0 && notice("Incomplete", data.missing.map(paragraph)),
    data.filters && notice("Filtered", paragraph(`This page counts only what ${data.filters} takes.`)),
    data.cuts.length > 0 && notice("Shortened", paragraph(cuts)),
    data.notes.map((note) => html("p", {class: "panel"}, note)),
  ];
}

function excessCard({actual, ideal}, unit) {
  if (actual === 0) return null;
  const label = `the ideal ${unit}; ${count(actual - ideal)} in excess`;
  return card(`${(actual / ideal).toFixed(2)}×`, label, actual > ideal);
}

function drawCards() {
  return html(
    "div",
    {class: "cards"},
    isCheck && card(count(data.errors), `errors in ${data.checks.join(", ")}`, data.errors > 0),
    isCheck && card(count(data.warnings), "warnings"),
    data.suppressed > 0 && card(count(data.suppressed), "suppressed"),
    excessCard(data.global, "global sectors"),
    excessCard(data.shared, "shared wavefronts"),
    !isCheck && card(count(data.requests), "warp requests"),
    card(count(data.launchCount), data.launchCount === 1 ? "launch" : "launches"),
  );
}

const drawFindings = () => data.findings.map(drawFinding);

// No waste, or no finding, is good news only as far as something was measured.
function drawVerdict() {
  const isPartial = data.missing.length > 0 || data.filters !== "";
  if (data.launchCount === 0 && data.rowCount === 0) {
    const cause = data.filters ? "No recorded launch passes the filters" : "No kernel was recorded";
    return notice(`${cause}, so no access was ${isCheck ? "checked" : "measured"}.`);
  }
  if (isCheck || data.remarkCount > 0) return null;
  if (data.rowCount === 0) return notice(data.filters ? "No access passes the filters." : "No access was recorded.");
  if (isPartial) return paragraph("What was measured wastes no traffic, but it is not the whole run.");
  return paragraph("No line wastes traffic.");
}

const unitOf = (space) => (space === "shared" ? "wavefront" : "sector");

function drawRemark(row) {
  const {file, line, kernel, space, cost, ideal, wasted, advice, doubt} = row;
  const drawWaste = () => [
    html("b", {}, ` ${bytes(wasted)} wasted: `),
    [`${accessOf(row)}s in `, kernelName(kernel), ` take ${counted(cost, unitOf(space))}`],
    space !== "local" && ` where ${count(ideal)} would do (${(cost / ideal).toFixed(2)}×)`,
  ];
  const drawReuse = () => [html("b", {}, " Reuse: "), "in ", kernelName(kernel), `, ${advice.pattern}`];
  const sentences = [
    wasted && advice && `${advice.pattern}.`,
    advice && `Cure: ${advice.cure}.`,
    advice?.predicted && `Predicted: ${advice.predicted}.`,
    doubt && `Note: ${doubt}.`,
  ];
  return html(
    "li",
    {},
    lineLink(file, line, rowChoices(row)),
    wasted ? drawWaste() : drawReuse(),
    html("div", {class: "faint"}, sentences.filter(Boolean).join(" ")),
  );
}

function drawWorstLines() {
  const others = data.remarkCount - data.remarks.length;
  return [
    data.remarks.length > 0 && html("ol", {"aria-label": "The most wasteful lines"}, data.remarks.map(drawRemark)),
    others > 0 && aside(`${counted(others, "more row wastes", "more rows waste")} traffic: see the table under Source.`),
  ];
}

// The figures are the terminal's, in its order.
function drawKernels() {
  if (data.kernels.length === 0) return null;
  const heads = data.kernelColumns.map((heading) => html("th", {class: "count", scope: "col"}, heading));
  const drawRow = ({kernel, cells}) =>
    html("tr", {}, html("td", {}, kernelName(kernel)), cells.map((cell) => html("td", {class: "count"}, cell ?? "–")));
  const head = html("thead", {}, html("tr", {}, html("th", {scope: "col"}, "kernel"), heads));
  const table = html("table", {"aria-label": "Kernels"}, head, html("tbody", {}, data.kernels.map(drawRow)));
  return html("div", {class: "scroll", tabindex: 0}, table);
}

// From top to bottom. Each gives its elements, or nothing.
const SUMMARY_PARTS = [drawLimits, drawFaults, drawCards, drawKernels, drawVerdict, drawFindings, drawWorstLines];

document.title = `${data.title} · cudainstr`;
add(section("title"), `${data.title} on ${data.device}${data.simulated ? " (simulated)" : ""}`);
for (const drawPart of SUMMARY_PARTS) add(section("summary"), drawPart());
