
const untouched = ({size, touched}) => size - sum(touched, (bin) => bin);

// Addresses run down, and the launches and copies run across.
function drawAllocation(allocation) {
  const LEFT = 70, WIDTH = 400, HEIGHT = 256;
  const columns = data.memory.columns[allocation.recording] ?? [];
  const bins = Math.ceil(allocation.size / allocation.binBytes), tall = HEIGHT / Math.max(bins, 1);
  const wide = WIDTH / Math.max(columns.length, allocation.map.at(-1)?.[0] + 1 || 1);
  const binSize = (bin) => Math.min(allocation.binBytes, allocation.size - bin * allocation.binBytes);
  const cells = allocation.map.map(([column, masks]) => {
    const kind = (bin) => masks.reduce((bits, mask, index) => bits | Number((BigInt("0x" + mask) >> BigInt(bin)) & 1n) << index, 0);
    const runs = [];
    for (let bin = 0; bin < bins; bin++) bin && kind(bin) === kind(bin - 1) ? runs.at(-1).length++ : runs.push({bin, length: 1});
    return runs.map(({bin, length}) => kind(bin) > 0 && box(["", "read", "written", "both"][kind(bin)], LEFT + column * wide,
      16 + bin * tall, Math.max(1, wide - 1), length * tall, `${columns[column] ?? ""}, from offset ${count(bin * allocation.binBytes)}`));
  });
  const words = `Kernels ${untouched(allocation) ? `never touch ${count(untouched(allocation))}` : "touch all"} of its ${count(allocation.size)} bytes.`;
  const labels = wide >= 48 && columns.map((name, column) =>
    s("text", {x: LEFT + (column + 0.5) * wide, y: HEIGHT + 29, "text-anchor": "middle"}, name.split(" ")[0].slice(0, wide / 5.5)));
  return [h("h3", {}, allocation.name, allocation.at && `, from ${allocation.at}`), h("p", {}, words),
    picture(LEFT + WIDTH + 64, HEIGHT + 32, `A map of addresses against launch order. ${words}`,
      s("g", {opacity: 0.4}, box("blank", LEFT, 16, WIDTH, HEIGHT), box("blank", LEFT + WIDTH + 8, 16, 54, HEIGHT)), cells, labels,
      allocation.touched.slice(0, bins).map((touched, bin) => box("untouched", LEFT + WIDTH + 8, 16 + bin * tall, 54 * (1 - touched / binSize(bin)), tall + 0.3)),
      s("text", {x: LEFT - 6, y: 26, "text-anchor": "end"}, "0"), s("text", {x: LEFT - 6, y: 16 + HEIGHT, "text-anchor": "end"}, bytes(allocation.size)),
      s("text", {x: LEFT, y: 10}, "launches and copies, in order →"), s("text", {x: LEFT + WIDTH + 6, y: 10}, "untouched")),
    key({read: "read", written: "written", both: "both"}),
    allocation.lines.map(([file, line, op, moved]) => h("p", {}, lineLink(file, line), ` ${op}s, ${bytes(moved)}`))];
}

function drawAllocations() {
  const {allocations, deadStores, deadStoreDoubts} = data.memory, panel = h("div", {class: "panel", tabindex: 0, "aria-live": "polite"});
  const choose = (allocation) => show(panel, drawAllocation(allocation));
  const reuse = (of) => of.moved / Math.max(1, of.size - untouched(of));
  add(section("memory"), h("div", {class: "columns"}, sortableTable([
      ["allocation", (of) => of.name, (name, of) => h("button", {class: "link", onclick: () => choose(of)}, name)],
      ["from", (of) => of.at ?? ""], ["size", (of) => of.size, bytes], ["untouched", untouched, bytes],
      ["moved", (of) => of.moved, bytes], ["reuse", reuse, (times) => times.toFixed(2)]], allocations, 4), panel),
    deadStores.length > 0 && [h("h3", {}, "Stores that nothing reads"), deadStoreDoubts && h("p", {class: "faint"}, `Uncertain: ${deadStoreDoubts}.`),
      sortableTable([["line", (of) => `${of.file}:${of.line}`, (_, of) => lineLink(of.file, of.line)],
        ["into", (of) => of.variable ?? `allocation ${of.allocation}`], ["stored", (of) => of.stored, bytes],
        ["overwritten unread", (of) => of.overwritten, bytes], ["never read", (of) => of.never_read, bytes]], deadStores, 4)]);
  choose(allocations[0]);
}

// The parties stand in order, and an arc leads from each writer to its reader.
function drawFlows() {
  const STEP = 26, AXIS = 190, flows = data.memory.flows, drawn = flows.slice(0, 60);
  const ends = new Map(drawn.flatMap(({from, to}) => [from, to]).map((party) => [`${party.order}`, party]));
  const parties = [...ends.values()].sort((a, b) => a.order[0] - b.order[0] || a.order[1] - b.order[1]);
  const y = (party) => 16 + STEP * parties.findIndex(({order}) => `${order}` === `${party.order}`);
  const largest = most(drawn, (flow) => flow.bytes);
  const arcs = drawn.map((flow) => {
    const [from, to] = [y(flow.from), y(flow.to)], left = AXIS - Math.min(230, 34 + Math.abs(to - from) * 0.7);
    const loop = from === to ? 16 : 0;
    return [s("path", {class: "arc", "stroke-width": 1 + 5 * flow.bytes / largest, d: `M${AXIS} ${from} C${left} ${from - loop} ${left} ${to + loop} ${AXIS - 12} ${to}`},
      s("title", {}, `${bytes(flow.bytes)} of ${flow.through}`)), s("path", {class: "read", d: `M${AXIS - 13} ${to - 5} l9 5 l-9 5z`})];
  });
  add(section("flow"), h("p", {class: "faint"}, "Which launch or copy wrote the bytes that another read."), h("div", {class: "columns"},
    sortableTable([["written by", (flow) => flow.from.name], ["read by", (flow) => flow.to.name], ["through", (flow) => flow.through],
      ["bytes", (flow) => flow.bytes, bytes]], flows, 3),
    h("div", {class: "panel", tabindex: 0}, picture(540, STEP * parties.length + 6, "The largest flows of the table, as arcs", arcs,
      parties.map((party) => [s("circle", {class: "written", cx: AXIS, cy: y(party), r: 4}),
        s("text", {class: "name", x: AXIS + 10, y: y(party) + 4}, party.name)])))));
}

const lacking = (id, otherwise) =>
  add(section(id), h("p", {class: "faint"}, data.mode === "trace" ? otherwise : "This needs a recording by “cudainstr run”."));
data.memory.allocations.length > 0 ? drawAllocations() : lacking("memory", "No allocation is recorded.");
data.memory.flows.length > 0 ? drawFlows() : lacking("flow", "No launch or copy reads what another wrote.");
