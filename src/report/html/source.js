// The section "Source": the menus, the listing with heat in its gutter, and the table of figures.

// Left to itself, a browser puts old values back into menus after Back, whatever the page shows.
const menu = (choose) => html("select", {autocomplete: "off", onchange: (event) => choose(event.target.value)});
const option = (value, text) => html("option", {value}, text);
const kernelMenu = menu(chooseKernel);
const launchMenu = menu((launch) => narrow({launch}));
const fileMenu = menu((file) => changeView({file, line: undefined, of: undefined, access: undefined}));
const remarks = html("div", {role: "status"});
const heatLegend = html("div", {class: "heat-legend"});
const listing = html("div", {
  class: "scroll listing",
  role: "group",
  "aria-label": "Source; the arrow keys move between lines",
  onkeydown: moveByArrow,
  // Browsers limit how often the address may change, and a key that is held down would exceed that.
  onkeyup: amendAddress,
});
// The file that the listing has, and the selection whose heat it shows.
let listedFor;

function chooseKernel(kernel) {
  const {launch} = selectionOf(view);
  narrow({kernel, launch: launch?.kernel === kernel ? launch.key : undefined});
}

function drawUnknownChoices({kernel, launch}) {
  const unknown = [
    view.kernel && !kernel && `kernel ${view.kernel}`,
    view.launch && !launch && `launch ${view.launch}${kernel ? ` of ${kernel}` : ""}`,
    view.file && !fileLabels.has(view.file) && `file ${view.file}`,
  ].filter(Boolean);
  return unknown.length > 0 && notice(`This page has no ${unknown.join(" and no ")}. The menus say what it shows.`);
}

function drawMenus() {
  const {kernel, launch} = selectionOf(view);
  const {listed, count: launchCount} = data.launches;
  const offered = listed.filter((each) => !kernel || each.kernel === kernel);
  const launchOptions = offered.map((each) => option(each.key, `${each.name}: ${each.kernel}`));
  show(launchMenu, option("", "all"), launchOptions);
  const {file} = chosenPlace();
  const files = new Set(selectedPlaces().map((at) => at.file));
  if (file !== undefined) files.add(file);
  const fileOptions = [...files].map((each) => option(each, fileLabels.get(each)));
  show(fileMenu, fileOptions);
  kernelMenu.value = kernel ?? "";
  launchMenu.value = launch?.key ?? "";
  fileMenu.value = file;
  const fewerLaunches = `The menu has ${count(listed.length)} of ${count(launchCount)} launches; “all” sums every one.`;
  const fewerRows = `This page has only the worst ${count(data.rows.length)} of the run's ${count(data.rowCount)} rows.`;
  show(
    remarks,
    drawUnknownChoices({kernel, launch}),
    listed.length < launchCount && aside(fewerLaunches),
    !launch && data.rows.length < data.rowCount && aside(fewerRows),
  );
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

function drawHeat(heat, hottest) {
  if (!heat) return html("span", {class: "heat"});
  const bar = (part) => html("i", {style: `width:${part === 0 ? 0 : Math.max(3, (100 * part) / hottest)}%`});
  const title = `${bytes(heat.used)} used, ${bytes(heat.wasted)} wasted`;
  return html("span", {class: "heat", title}, bar(heat.used), bar(heat.wasted));
}

const drawMark = (isMarked) => html("b", {class: "mark bad"}, isMarked && "!");

function drawHeatLegend(heats, marked, hottest) {
  const bars = legend({used: "bytes used", conflict: "bytes wasted"});
  add(bars, html("span", {}, `The longest bar is ${bytes(hottest)}.`));
  const meaning = data.faults.length > 0 ? "may have caused the fault" : "has a finding";
  return [heats.size > 0 && bars, marked.size > 0 && aside(drawMark(true), meaning)];
}

function drawListing(file) {
  const isInFile = (item) => item.file === file;
  const heats = heatsOf(selectedRows().filter(isInFile));
  const marks = selectedMarks().filter(isInFile);
  const marked = new Set(marks.map((mark) => mark.line));
  const active = new Set([...heats.keys(), ...marked]);
  const hottest = most([...heats.values()], ({used, wasted}) => used + wasted);
  const source = data.sources.find(({name}) => name === file);
  // A line whose text the page lacks still needs a place in the listing.
  const texts = new Map(source?.lines);
  const lines = [...new Set([...texts.keys(), ...active])].sort((a, b) => a - b);
  function drawLine(line, index) {
    const followsGap = index > 0 && lines[index - 1] !== line - 1;
    const kind = followsGap ? "elided" : "";
    const gutter = [drawHeat(heats.get(line), hottest), drawMark(marked.has(line))];
    const parts = [gutter, html("span", {class: "number"}, line), texts.get(line)];
    if (!active.has(line)) return html("div", {class: kind}, parts);
    return html("button", {"data-line": line, onclick: () => changeView(lineChoices(line)), class: kind}, parts);
  }
  show(listing, lines.map(drawLine));
  const lacksText = lines.length > 0 && !source;
  show(heatLegend, drawHeatLegend(heats, marked, hottest), lacksText && aside("This page lacks the file's text."));
}

const lineChoices = (line) => ({file: chosenPlace().file, line, of: undefined, access: undefined});
const chosenButton = () => listing.querySelector("[aria-current=true]");

function revealChosenLine() {
  const button = chosenButton();
  if (!button) return;
  const top = button.offsetTop - listing.scrollTop;
  const isInSight = top >= 0 && top + button.offsetHeight <= listing.clientHeight;
  if (!isInSight) listing.scrollTop = button.offsetTop - listing.clientHeight / 2;
}

function focusChosenLine() {
  revealChosenLine();
  (chosenButton() ?? detail).focus({preventScroll: true});
}

// The listing is kept while only the line changes, and so is the focus in it.
function showChosenLine() {
  const {file, line} = chosenPlace();
  const subject = JSON.stringify([view.kernel, view.launch, file]);
  if (subject !== listedFor) drawListing(file);
  listedFor = subject;
  const buttons = [...listing.querySelectorAll("button")];
  const chosen = buttons.find((button) => Number(button.dataset.line) === line);
  for (const button of buttons) {
    button.setAttribute("aria-current", button === chosen);
    button.tabIndex = button === (chosen ?? buttons[0]) ? 0 : -1;
  }
  revealChosenLine();
}

function moveByArrow(event) {
  const buttons = [...listing.querySelectorAll("button")];
  const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
  const next = step && buttons[buttons.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  showView({...view, ...lineChoices(next.dataset.line)});
  next.focus();
}

function drawFigures() {
  const columns = [
    textColumn("line", (row) => place(row.file, row.line), rowLink),
    textColumn(
      "kernel",
      (row) => row.kernel,
      (row) => kernelName(row.kernel),
    ),
    textColumn("space", (row) => row.space),
    textColumn("op", (row) => row.op),
    countColumn("requests", (row) => row.requests, count),
    countColumn("cost", (row) => row.cost, count),
    countColumn("ideal", (row) => row.ideal, count),
    countColumn("used", (row) => row.bytes, bytes),
    countColumn("wasted", (row) => row.wasted, bytes),
  ];
  const follows = ["kernel", "launch"];
  return sortableTable({columns, rows: selectedRows, choice: "sort", usualOrder: "-wasted", follows});
}

function drawSource() {
  if (fileLabels.size === 0) return aside("No line has figures or findings.");
  const kernelOptions = kernels.map((kernel) => option(kernel, kernel));
  add(kernelMenu, option("", "all"), kernelOptions);
  watch(["kernel", "launch", "file"], drawMenus);
  watch(["kernel", "launch", "file", "line"], showChosenLine);
  const menus = [
    kernels.length > 0 && html("label", {}, "Kernel", kernelMenu),
    data.launches.listed.length > 0 && html("label", {}, "Launch", launchMenu),
    html("label", {}, "File", fileMenu),
  ];
  return [
    html("div", {class: "menus"}, menus),
    remarks,
    html("div", {class: "columns"}, html("div", {}, listing, heatLegend), detail),
    drawFigures(),
  ];
}

add(section("source"), drawSource());
