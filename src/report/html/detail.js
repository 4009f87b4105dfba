// The panel beside the listing: the chosen line's findings, and its rows, each with a warp and a cure.

const detail = panel({class: "panel detail", "aria-live": "polite"});

function drawRowDetail(row) {
  const {launch} = selectionOf(view);
  const cost = row.cost > 0 && `, ${counted(row.cost, unitOf(row.space))}`;
  const ideal = row.cost > 0 && row.space !== "local" && ` against an ideal of ${count(row.ideal)}`;
  const scope = launch ? `In ${launch.name}: ` : "In all launches: ";
  const wholeName = wholeNames.get(row.kernel);
  return [
    html("h3", {}, `${place(row.file, row.line)}: ${accessOf(row)} in ${row.kernel}`),
    wholeName && html("details", {}, html("summary", {}, "The kernel's whole name"), html("code", {}, wholeName)),
    html("p", {class: row.wasted ? "bad" : "faint"}, scope, counted(row.requests, "request"), cost, ideal),
    row.approximate && aside("This includes an access whose line the optimiser dropped; -G gives exact lines."),
    row.warp && row.requests > 1 && aside(row.wasted ? "One of the most wasteful:" : "One of them:"),
    drawWarp(row),
    row.advice && html("p", {}, html("b", {}, "Pattern: "), row.advice.pattern),
    row.advice && html("p", {}, html("b", {}, "Cure: "), row.advice.cure),
    row.advice?.predicted && html("p", {}, html("b", {}, "Predicted: "), row.advice.predicted),
    row.estimated && drawEstimate(row.estimated),
  ];
}

function drawEstimate({l1_hit_rate, l2_hit_rate, dram_bytes}) {
  const hits = (rate, cache) => rate !== null && `${Math.round(100 * rate)}% hits in ${cache}, `;
  return aside("Estimated, not measured: ", hits(l1_hit_rate, "L1"), hits(l2_hit_rate, "L2"), `${bytes(dram_bytes)} of DRAM.`);
}

function drawOtherKernelsLink(others) {
  function showAll() {
    changeView({of: undefined, access: undefined});
    detail.focus();
  }
  return html("p", {}, action(showAll, `Show ${counted(others, "more row")} of other kernels on this line`));
}

function drawDetail() {
  const MOST_DETAILS = 12;
  const {file, line} = chosenPlace();
  const marks = selectedMarks().filter(isAt(file, line));
  const findings = [...new Set(marks.map((mark) => mark.finding))];
  const onLine = selectedRows().filter(isAt(file, line));
  const linked = onLine.filter((row) => row.kernel === view.of);
  const rows = linked.length > 0 ? linked : onLine;
  const isLinkedAccess = (row) => Number(accessOf(row) === view.access);
  rows.sort((a, b) => isLinkedAccess(b) - isLinkedAccess(a) || worstFirst(a, b));
  const where = line === undefined ? "" : ` at ${place(file, line)}`;
  const hidden = rows.length - MOST_DETAILS;
  show(
    detail,
    findings.map(({text}) => drawFindingText(text)),
    rows.slice(0, MOST_DETAILS).map(drawRowDetail),
    hidden > 0 && aside(`This line has ${counted(hidden, "more row")}, which links in the table open.`),
    rows.length < onLine.length && drawOtherKernelsLink(onLine.length - rows.length),
    findings.length + rows.length === 0 && aside(`This page has nothing${where} for this selection.`),
  );
  detail.scrollTop = 0;
}

watch(["kernel", "launch", "file", "line", "of", "access"], drawDetail);
