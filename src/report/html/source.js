
const rowKey = ({file, line, kernel, space, op}) => JSON.stringify([file, line, kernel, space, op]);
const wholeRows = new Map(data.rows.map((row) => [rowKey(row), row]));
const [kernelChoice, launchChoice, fileChoice] = [0, 1, 2].map(() => h("select", {}));
const listing = h("div", {class: "scroll listing", role: "group", "aria-label": "Source; the arrow keys move between lines", onkeydown: moveByArrow});
const detail = h("div", {class: "panel", tabindex: 0, "aria-live": "polite"}), figures = h("div", {});
const option = (value, text) => h("option", {value}, text);

function chosenRows() {
  const launch = data.launches[launchChoice.value];
  if (!launch) return data.rows.filter((row) => !kernelChoice.value || row.kernel === kernelChoice.value);
  return launch.rows.map(([file, line, space, op, requests, bytes, cost, ideal, wasted]) => {
    const row = {file, line, kernel: launch.kernel, space, op, requests, bytes, cost, ideal, wasted};
    return {...wholeRows.get(rowKey(row)), ...row};
  });
}

const findingsAt = (file, line) => data.findings.filter(({places}) => places.some((at) => at[0] === file && at[1] === line));

function chooseLine(line) {
  const file = fileChoice.value, rows = chosenRows().filter((row) => row.file === file && row.line === line);
  let chosen;
  for (const button of listing.querySelectorAll("button")) {
    const isChosen = +button.dataset.line === line;
    button.setAttribute("aria-current", isChosen);
    button.tabIndex = isChosen ? 0 : -1;
    if (isChosen) chosen = button;
  }
  show(detail, findingsAt(file, line).map(({text}) => h("pre", {}, text)),
    rows.sort((a, b) => b.wasted - a.wasted).slice(0, 12).map((row) => [
      h("h3", {}, `${place(file, line)}: ${row.space} ${row.op} in ${row.kernel}`),
      h("p", {class: row.wasted ? "bad" : "faint"}, `${count(row.requests)} requests`,
        row.cost > 0 && `, ${count(row.cost)} ${row.space === "shared" ? "wavefronts" : "sectors"} against an ideal of ${count(row.ideal)}`),
      drawWarp(row), row.advice && h("p", {}, h("b", {}, "Cure: "), row.advice.cure)]));
  return chosen;
}

function reveal(button) {
  if (button) listing.scrollTop = button.offsetTop - listing.clientHeight / 2;
  return button;
}

function moveByArrow(event) {
  const buttons = [...listing.querySelectorAll("button")], step = {ArrowDown: 1, ArrowUp: -1}[event.key];
  const next = step && buttons[buttons.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  chooseLine(+next.dataset.line).focus();
}

function drawListing() {
  const file = fileChoice.value, rows = chosenRows().filter((row) => row.file === file), heats = new Map();
  for (const {line, bytes, wasted} of rows) {
    const [used, lost] = heats.get(line) ?? [0, 0];
    heats.set(line, [used + bytes, lost + wasted]);
  }
  const found = new Set(data.findings.flatMap(({places}) => places).filter((at) => at[0] === file).map((at) => at[1]));
  const hottest = most([...heats.values()], ([used, lost]) => used + lost);
  const lines = data.sources.find(({name}) => name === file)?.lines ?? [...heats.keys()].sort((a, b) => a - b).map((line) => [line, ""]);
  show(listing, lines.map(([line, text], index) => {
    const heat = heats.get(line), isLive = heat || found.has(line);
    const bars = (heat ?? (isLive ? [0, hottest] : [])).map((part) => h("i", {style: `width:${part && Math.max(3, 100 * part / hottest)}%`}));
    const own = isLive ? {"data-line": line, onclick: () => chooseLine(line)} : {};
    return h(isLive ? "button" : "div", {...own, class: index && lines[index - 1][0] !== line - 1 ? "elided" : ""},
      h("span", {class: "heat", title: heat ? `${bytes(heat[0])} used, ${bytes(heat[1])} wasted` : ""}, bars),
      h("span", {class: "number"}, line), text);
  }));
  reveal(chooseLine([...found][0] ?? rows.sort((a, b) => b.wasted - a.wasted || b.bytes - a.bytes)[0]?.line));
}

function drawFigures() {
  const rows = chosenRows(), before = fileChoice.value;
  const files = new Set([...data.findings.flatMap(({places}) => places.map((at) => at[0])), ...rows.map((row) => row.file)]);
  show(fileChoice, [...files].map((file) => option(file, file)));
  if (files.has(before)) fileChoice.value = before;
  const counts = ["requests", "cost", "ideal"].map((name) => [name, (row) => row[name], count]);
  show(figures, rows.length > 0 && sortableTable([
    ["line", (row) => `${row.file}:${row.line}`, (_, row) => lineLink(row.file, row.line)],
    ...["kernel", "space", "op"].map((name) => [name, (row) => row[name]]), ...counts,
    ["used", (row) => row.bytes, bytes], ["wasted", (row) => row.wasted, bytes]], rows, 8));
  drawListing();
}

function chooseKernel() {
  const isOffered = ({kernel}) => !kernelChoice.value || kernel === kernelChoice.value;
  show(launchChoice, option("", "all"), data.launches.map((launch, index) => isOffered(launch) && option(index, `${launch.name}: ${launch.kernel}`)));
  drawFigures();
}

function goToLine(file, line) {
  if (!chosenRows().some((row) => row.file === file && row.line === line)) (kernelChoice.value = ""), chooseKernel();
  fileChoice.value = file;
  drawListing();
  section("source").scrollIntoView();
  reveal(chooseLine(line))?.focus({preventScroll: true});
}

add(kernelChoice, option("", "all"), [...new Set(data.rows.map((row) => row.kernel))].sort().map((kernel) => option(kernel, kernel)));
kernelChoice.onchange = chooseKernel, launchChoice.onchange = drawFigures, fileChoice.onchange = drawListing;
add(section("source"), data.rows.length > 0 && h("label", {}, "Kernel", kernelChoice),
  data.launches.length > 0 && h("label", {}, "Launch", launchChoice), h("label", {}, "File", fileChoice),
  h("div", {class: "columns"}, listing, detail), figures);
chooseKernel();
