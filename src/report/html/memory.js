// The sections "Allocations" and "Data flow".

// In an allocation's map, addresses run down in bins, and the launches and copies run across in columns.
const MAP = {left: 70, top: 16, width: 400, height: 256};
// Beside it, a bar for each bin shows the share that kernels never touch.
const BARS = {left: MAP.left + MAP.width + 8, width: 54};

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
    const LETTER_WIDTH = 5.5;
    const shown = name.split(" ")[0].slice(0, wide / LETTER_WIDTH);
    return svg("text", {x: MAP.left + (column + 0.5) * wide, y: bottom + 13, "text-anchor": "middle"}, shown);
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
    svg("text", {x: BARS.left - 2, y: 10}, "untouched"),
  );
}

function drawAllocation(allocation) {
  const idle = untouched(allocation);
  const verb = idle ? `never touch ${count(idle)}` : "touch all";
  const words = `Kernels ${verb} of its ${count(allocation.size)} bytes.`;
  return [
    html("h3", {}, allocation.name, allocation.at && `, from ${allocation.at}`),
    html("p", {}, words),
    drawMap(allocation, `A map of addresses against launch order. ${words}`),
    legend({read: "read", written: "written", both: "both"}),
    allocation.lines.map(([file, line, op, moved]) => html("p", {}, lineLink(file, line), ` ${op}s, ${bytes(moved)}`)),
  ];
}

function drawDeadStores({deadStores, deadStoreDoubts}) {
  const columns = [
    ["line", (store) => `${store.file}:${store.line}`, (_, store) => lineLink(store.file, store.line)],
    ["into", (store) => store.variable ?? `allocation ${store.allocation}`],
    ["stored", (store) => store.stored, bytes],
    ["overwritten unread", (store) => store.overwritten, bytes],
    ["never read", (store) => store.never_read, bytes],
  ];
  return [
    html("h3", {}, "Stores that nothing reads"),
    deadStoreDoubts && html("p", {class: "faint"}, `Uncertain: ${deadStoreDoubts}.`),
    sortableTable(columns, deadStores, "never read"),
  ];
}

function drawAllocations(allocations) {
  const shown = panel({"aria-live": "polite"});
  const choose = (allocation) => show(shown, drawAllocation(allocation));
  const link = (name, allocation) => html("button", {class: "link", onclick: () => choose(allocation)}, name);
  const reuse = (allocation) => allocation.moved / Math.max(1, allocation.size - untouched(allocation));
  const columns = [
    ["allocation", ({name}) => name, link],
    ["from", ({at}) => at ?? ""],
    ["size", ({size}) => size, bytes],
    ["untouched", untouched, bytes],
    ["moved", ({moved}) => moved, bytes],
    ["reuse", reuse, (times) => times.toFixed(2)],
  ];
  choose(allocations[0]);
  return [
    html("div", {class: "columns"}, sortableTable(columns, allocations, "moved"), shown),
    data.memory.deadStores.length > 0 && drawDeadStores(data.memory),
  ];
}

// The parties stand in order on an axis, and an arc leads from each writer to its reader.
function drawArcs(flows) {
  const STEP = 26;
  const AXIS = 190;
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
  return picture(540, STEP * parties.length + 6, label, flows.map(drawArc), parties.map(drawParty));
}

function drawFlows(flows) {
  const MOST_ARCS = 60;
  const columns = [
    ["written by", (flow) => flow.from.name],
    ["read by", (flow) => flow.to.name],
    ["through", (flow) => flow.through],
    ["bytes", (flow) => flow.bytes, bytes],
  ];
  const arcs = panel({}, drawArcs(flows.slice(0, MOST_ARCS)));
  return [
    html("p", {class: "faint"}, "Which launch or copy wrote the bytes that another read."),
    html("div", {class: "columns"}, sortableTable(columns, flows, "bytes"), arcs),
  ];
}

function fillSection(id, items, draw, ifNone) {
  if (items.length > 0) {
    add(section(id), draw(items));
  } else {
    const reason = data.mode === "trace" ? ifNone : "This needs a recording by “cudainstr run”.";
    add(section(id), html("p", {class: "faint"}, reason));
  }
}

fillSection("memory", data.memory.allocations, drawAllocations, "No allocation is recorded.");
fillSection("flow", data.memory.flows, drawFlows, "No launch or copy reads what another wrote.");
