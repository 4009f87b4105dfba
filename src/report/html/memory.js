// The sections "Allocations" and "Data flow".

// In an allocation's map, addresses run down in bins, and the launches and copies run across in columns.
const MAP = {left: 70, top: 16, width: 400, height: 256};
// Beside it, a bar for each bin shows the share that kernels never touch.
const BARS = {left: MAP.left + MAP.width + 8, width: 54};

// With a filter or a gap, bytes that seem untouched or unread may not be, and the words must not claim so.
const {blindSpot} = data.memory;
const UNTOUCHED = blindSpot ? "not seen" : "untouched";

const untouched = ({size, touched}) => size - sum(touched, (bin) => bin);

// The stretches of bins that one column uses alike. Each mask has a bit for each bin, in hexadecimal.
function runsOf(masks, bins) {
  const [read, written] = masks.map((mask) => BigInt("0x" + mask));
  const runs = [];
  for (let bin = 0; bin < bins; bin++) {
    const bit = 1n << BigInt(bin);
    let kind = "";
    if (read & written & bit) kind = "both";
    else if (read & bit) kind = "read";
    else if (written & bit) kind = "written";
    if (runs.at(-1)?.kind === kind) runs.at(-1).length++;
    else runs.push({kind, bin, length: 1});
  }
  return runs.filter(({kind}) => kind);
}

function drawMap({size, binBytes, map, touched, recording}, label) {
  const names = data.memory.columns[recording] ?? [];
  const lastColumn = map.at(-1)?.[0] ?? 0;
  const wide = MAP.width / Math.max(names.length, lastColumn + 1);
  const bins = Math.ceil(size / binBytes);
  const tall = MAP.height / Math.max(bins, 1);
  const bottom = MAP.top + MAP.height;

  function drawColumn([column, masks]) {
    return runsOf(masks, bins).map(({kind, bin, length}) => {
      const tip = `${names[column] ?? ""}, from offset ${count(bin * binBytes)}`;
      return box(kind, MAP.left + column * wide, MAP.top + bin * tall, Math.max(1, wide - 1), length * tall, tip);
    });
  }
  function drawName(name, column) {
    const LETTER_WIDTH = 6.5;
    const room = Math.floor(wide / LETTER_WIDTH);
    const subject = name.replace(/ \(launch \d+\)$| at .*$/, "");
    const shown = subject.length > room ? `${subject.slice(0, room - 1)}…` : subject;
    const position = {x: MAP.left + (column + 0.5) * wide, y: bottom + 13, "text-anchor": "middle"};
    return svg("text", position, shown, svg("title", {}, name));
  }
  function drawBar(touchedBytes, bin) {
    const share = 1 - touchedBytes / Math.min(binBytes, size - bin * binBytes);
    return box("untouched", BARS.left, MAP.top + bin * tall, BARS.width * share, tall + 0.3);
  }

  const hasRoomForNames = wide >= 48;
  const grounds = [MAP, BARS].map(({left, width}) => box("blank", left, MAP.top, width, MAP.height));
  return picture(
    BARS.left + BARS.width + 2,
    bottom + 16,
    label,
    svg("g", {opacity: 0.4}, grounds),
    map.map(drawColumn),
    hasRoomForNames && names.map(drawName),
    touched.slice(0, bins).map(drawBar),
    svg("text", {x: MAP.left - 6, y: MAP.top + 10, "text-anchor": "end"}, "0"),
    svg("text", {x: MAP.left - 6, y: bottom, "text-anchor": "end"}, bytes(size)),
    svg("text", {x: MAP.left, y: 10}, "launches and copies, in order →"),
    svg("text", {x: BARS.left - 2, y: 10}, UNTOUCHED),
  );
}

function describeUse(allocation) {
  const idle = untouched(allocation);
  const size = count(allocation.size);
  if (idle === 0) return `Kernels touch all of its ${size} bytes.`;
  if (!blindSpot) return `Kernels never touch ${count(idle)} of its ${size} bytes.`;
  return `The accesses that are counted here leave ${count(idle)} of its ${size} bytes alone. Others may touch them.`;
}

function drawAllocation(allocation) {
  const words = describeUse(allocation);
  const drawLine = ([file, line, op, moved]) => html("p", {}, lineLink(file, line), ` ${op}s, ${bytes(moved)}`);
  const hidden = allocation.lineCount - allocation.lines.length;
  return [
    html("h3", {}, allocation.name, allocation.at && `, from ${allocation.at}`),
    html("p", {}, words),
    drawMap(allocation, `A map of addresses against launch order. ${words}`),
    legend({read: "read", written: "written", both: "both"}),
    allocation.lines.map(drawLine),
    hidden > 0 && aside(`And ${count(hidden)} more that move less.`),
  ];
}

function drawDeadStores(stores) {
  function targetOf({recording, variable, allocation}) {
    const name = variable ?? `allocation ${allocation}`;
    return recording ? `${recording}: ${name}` : name;
  }
  const neverRead = blindSpot ? "no read seen" : "never read";
  const columns = [
    textColumn(
      "line",
      (store) => place(store.file, store.line),
      (store) => lineLink(store.file, store.line),
    ),
    textColumn("into", targetOf),
    countColumn("stored", (store) => store.stored, bytes),
    countColumn(blindSpot ? "overwritten, no read seen" : "overwritten unread", (store) => store.overwritten, bytes),
    countColumn(neverRead, (store) => store.never_read, bytes),
  ];
  return [
    html("h3", {}, blindSpot ? "Stores that no counted access reads" : "Stores that nothing reads"),
    sortableTable({columns, rows: () => stores, choice: "storeSort", usualOrder: `-${neverRead}`}),
  ];
}

// The view has an allocation's position in the list, since variables of several modules may share a name.
function drawAllocations(allocations) {
  const shown = panel({"aria-live": "polite"});
  const link = (allocation) => action(() => changeView({memory: allocations.indexOf(allocation)}), allocation.name);
  const reuse = (allocation) => allocation.moved / Math.max(1, allocation.size - untouched(allocation));
  const columns = [
    textColumn("allocation", ({name}) => name, link),
    textColumn("from", ({at}) => at ?? ""),
    countColumn("size", ({size}) => size, bytes),
    countColumn(UNTOUCHED, untouched, bytes),
    countColumn("moved", ({moved}) => moved, bytes),
    countColumn("reuse", reuse, (times) => times.toFixed(2)),
  ];
  const table = sortableTable({columns, rows: () => allocations, choice: "memorySort", usualOrder: "-moved"});
  watch(["memory"], () => show(shown, drawAllocation(allocations[Number(view.memory)] ?? allocations[0])));
  const {deadStores} = data.memory;
  return [html("div", {class: "columns"}, table, shown), deadStores.length > 0 && drawDeadStores(deadStores)];
}

// The parties stand in order on an axis, and an arc leads from each writer to its reader.
function drawArcs(flows) {
  const STEP = 26;
  const AXIS = 190;
  const LETTER_WIDTH = 7.6;
  const keyOf = (party) => party.order.join();
  const ends = flows.flatMap(({from, to}) => [from, to]);
  const parties = [...new Map(ends.map((party) => [keyOf(party), party])).values()];
  parties.sort((a, b) => a.order[0] - b.order[0] || a.order[1] - b.order[1]);
  const y = (party) => 16 + STEP * parties.findIndex((other) => keyOf(other) === keyOf(party));
  const largest = most(flows, (flow) => flow.bytes);

  function drawArc(flow) {
    const from = y(flow.from);
    const to = y(flow.to);
    const left = AXIS - Math.min(230, 34 + Math.abs(to - from) * 0.7);
    const loop = from === to ? 16 : 0;
    const curve = `M${AXIS} ${from} C${left} ${from - loop} ${left} ${to + loop} ${AXIS - 12} ${to}`;
    const tip = svg("title", {}, `${bytes(flow.bytes)} of ${flow.through}`);
    const arrowhead = svg("path", {class: "read", d: `M${AXIS - 13} ${to - 5} l9 5 l-9 5z`});
    return [svg("path", {class: "arc", "stroke-width": 1 + (5 * flow.bytes) / largest, d: curve}, tip), arrowhead];
  }
  function drawParty(party) {
    return [
      svg("circle", {class: "written", cx: AXIS, cy: y(party), r: 4}),
      svg("text", {class: "name", x: AXIS + 10, y: y(party) + 4}, party.name),
    ];
  }

  const label = "The largest flows of the table, as arcs";
  // A long name makes the picture scroll, since its end may be what tells it from the next.
  const width = AXIS + 20 + LETTER_WIDTH * most(parties, (party) => party.name.length);
  const arcs = picture(width, STEP * parties.length + 6, label, flows.map(drawArc), parties.map(drawParty));
  return fill(arcs, {class: "arcs"}, []);
}

function drawFlows(flows) {
  const MOST_ARCS = 60;
  const columns = [
    textColumn("written by", (flow) => flow.from.name),
    textColumn("read by", (flow) => flow.to.name),
    textColumn("through", (flow) => flow.through),
    countColumn("bytes", (flow) => flow.bytes, bytes),
  ];
  const table = sortableTable({columns, rows: () => flows, choice: "flowSort", usualOrder: "-bytes"});
  const fewerArcs = flows.length > MOST_ARCS && aside(`The largest ${MOST_ARCS} of ${count(flows.length)} flows.`);
  return [
    aside("Which launch or copy wrote the bytes that another read."),
    html("div", {class: "columns"}, table, panel({}, fewerArcs, drawArcs(flows.slice(0, MOST_ARCS)))),
  ];
}

function fillSection(id, items, draw, ifNone) {
  if (blindSpot) add(section(id), notice("Uncertain: ", `${blindSpot}.`));
  if (items.length > 0) {
    add(section(id), draw(items));
  } else {
    add(section(id), aside(data.mode === "trace" ? ifNone : "This needs a recording by “cudainstr run”."));
  }
}

fillSection("memory", data.memory.allocations, drawAllocations, "No allocation is recorded.");
fillSection("flow", data.memory.flows, drawFlows, "No launch or copy was seen to read what another wrote.");
