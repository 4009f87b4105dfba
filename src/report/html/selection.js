// The rows and findings that a kernel and a launch select, the chosen line among them, and links to lines.
//
// In the view, `kernel` and `launch` narrow everything under "Source", and `file` and `line` are the chosen line.
// A link from a row adds `of`, the row's kernel, and `access`, its space and operation.

const kernels = [...new Set([...data.rows, ...data.launches.listed].map(({kernel}) => kernel))].sort();
const accessOf = (row) => `${row.space} ${row.op}`;
const isAt = (file, line) => (item) => item.file === file && item.line === line;
const worstFirst = (a, b) => b.wasted - a.wasted || b.bytes - a.bytes;

// An address may come from another report. What this page lacks selects all, and `drawUnknownChoices` says so.
function selectionOf(choices) {
  const kernel = kernels.includes(choices.kernel) ? choices.kernel : undefined;
  const isNamed = (launch) => launch.key === choices.launch && (!kernel || launch.kernel === kernel);
  return {kernel, launch: data.launches.listed.find(isNamed)};
}

function rowsOfLaunch({kernel, rows}) {
  return rows.map(([file, line, space, op, requests, bytes, cost, ideal, wasted, number]) => {
    const example = data.launches.examples[number] ?? {isExampleCut: true};
    return {file, line, kernel, space, op, requests, bytes, cost, ideal, wasted, ...example};
  });
}

function selectedRows(choices = view) {
  const {kernel, launch} = selectionOf(choices);
  if (launch) return rowsOfLaunch(launch);
  return data.rows.filter((row) => !kernel || row.kernel === kernel);
}

// Findings, and the suspects of a fault, once for each of their lines. Only a suspect belongs to one launch.
function selectedMarks(choices = view) {
  const {kernel, launch} = selectionOf(choices);
  const wantedKernel = launch?.kernel ?? kernel;
  const marks = [];
  for (const finding of [...data.faults, ...data.findings]) {
    if (wantedKernel && finding.kernel !== wantedKernel) continue;
    if (launch && finding.launch !== launch.key) continue;
    for (const [file, line] of finding.places) marks.push({file, line, finding});
  }
  return marks;
}

// Everything in the selection that has a line, the most urgent first.
const selectedPlaces = (choices = view) => [...selectedMarks(choices), ...selectedRows(choices).sort(worstFirst)];

// Where the view names no line, it is the most urgent one. It is empty if there is none.
function chosenPlace() {
  const places = selectedPlaces();
  const file = fileLabels.has(view.file) ? view.file : places[0]?.file;
  const namesLine = file === view.file && /^\d+$/.test(view.line);
  return {file, line: namesLine ? Number(view.line) : places.find((at) => at.file === file)?.line};
}

// The chosen line stays if the new selection has it, and otherwise its file does.
function narrow(changes) {
  const places = selectedPlaces({...view, ...changes});
  const file = places.some((at) => at.file === view.file) ? view.file : undefined;
  const line = places.some(isAt(file, Number(view.line))) ? view.line : undefined;
  changeView({...changes, file, line, of: undefined, access: undefined});
}

function goToLine(file, line, changes) {
  changeView({section: "source", file, line, of: undefined, access: undefined, ...changes});
  section("source").scrollIntoView();
  focusChosenLine();
}

// A long path may wrap anywhere, but half a line number would be another line.
function linkTo(file, line, onclick) {
  const number = html("span", {class: "line-number"}, `:${line}`);
  return html("button", {class: "link", title: `${file}:${line}`, onclick}, fileLabels.get(file), number);
}

const rowChoices = (row) => ({of: row.kernel, access: accessOf(row)});
const WHOLE_RUN = {kernel: undefined, launch: undefined};

// For a row of the selection, which stays.
const rowLink = (row) => linkTo(row.file, row.line, () => goToLine(row.file, row.line, rowChoices(row)));

// For what stands beside figures of the whole run. It leads to the same figures.
const lineLink = (file, line, choices = {}) =>
  linkTo(file, line, () => goToLine(file, line, {...WHOLE_RUN, ...choices}));
