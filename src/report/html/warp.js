// One real request: its lanes, against the sectors or the banks that they touch.
// Its cost, and the groups in which lanes are served, come from the cost model by way of `warp.rs`.
const WARP_WIDTH = 480;
const LANE_WIDTH = WARP_WIDTH / 32;
// Where the sectors or banks begin, below the lanes.
const MEMORY_TOP = 64;
const SECTOR_BYTES = 32;
const BANKS = 32;
const WORD_BYTES = 4;

function activeLanes({mask, offsets}) {
  const lanes = [...Array(32).keys()].filter((lane) => (mask >>> lane) & 1);
  return offsets.map((offset, rank) => ({lane: lanes[rank], offset}));
}

function drawLanes(warp) {
  return [...Array(32).keys()].map((lane) => [
    box((warp.mask >>> lane) & 1 ? "used" : "blank", lane * LANE_WIDTH + 1, 14, LANE_WIDTH - 2, 9, `lane ${lane}`),
    lane % 8 === 0 && svg("text", {x: lane * LANE_WIDTH + 1, y: 10}, `lane ${lane}`),
  ]);
}

function wire(lane, x) {
  const start = (lane + 0.5) * LANE_WIDTH;
  return svg("path", {class: "wire", d: `M${start} 23 C${start} 44 ${x} ${MEMORY_TOP - 20} ${x} ${MEMORY_TOP}`});
}

// The runs of sectors that the warp pays for, in rising order, each with its lanes.
// A lane's own bytes lie in one sector. A row of a matrix or a bulk copy pays for all the sectors that it spans.
function stretchesOf(warp) {
  const WIDEST_ACCESS = 16;
  const isBulk = warp.size > WIDEST_ACCESS;
  const stretches = new Map();
  for (const access of activeLanes(warp)) {
    const start = access.offset - (access.offset % SECTOR_BYTES);
    const sectors = isBulk ? Math.ceil((access.offset - start + warp.size) / SECTOR_BYTES) : 1;
    const key = isBulk ? access.offset : start;
    if (!stretches.has(key)) stretches.set(key, {start, sectors, accesses: []});
    stretches.get(key).accesses.push(access);
  }
  return [...stretches.values()].sort((a, b) => a.start - b.start);
}

function drawSectors(warp) {
  const HEIGHT = 26;
  const GAP = 3;
  const sectorWidth = WARP_WIDTH / Math.max(warp.cost, 4);
  const parts = drawLanes(warp);
  let left = 0;
  for (const {start, sectors, accesses} of stretchesOf(warp)) {
    const length = sectors * SECTOR_BYTES;
    const width = sectors * sectorWidth - GAP;
    parts.push(box("wasted", left, MEMORY_TOP, width, HEIGHT, `${counted(sectors, "sector")} at +${start}`));
    for (const {lane, offset} of accesses) {
      const x = left + ((offset - start) / length) * width;
      const wide = (Math.min(warp.size, start + length - offset) / length) * width;
      const tip = `lane ${lane} at +${offset}`;
      parts.push(wire(lane, x + wide / 2), box("used", x, MEMORY_TOP, Math.max(1, wide - 0.5), HEIGHT, tip));
    }
    left += sectors * sectorWidth;
  }
  const moved = warp.cost * SECTOR_BYTES;
  const used = Math.min(new Set(warp.offsets).size * warp.size, moved);
  const sectors = counted(warp.cost, "sector");
  const words = `This warp moves ${sectors}, ${count(moved)} bytes, and uses ${count(used)} of them.`;
  return [
    picture(WARP_WIDTH, MEMORY_TOP + HEIGHT + 2, words, parts),
    legend({used: "bytes that a lane wants", wasted: "bytes moved for nothing"}),
    html("p", {}, words),
  ];
}

const firstWordOf = (offset, {slotBytes}) => (offset - (offset % slotBytes)) / WORD_BYTES;

// By bank: the words that one group asks of it, each with its lanes. Lanes share a word unless they are atomic.
function wordsByBank(warp, [firstLane, endLane], isAtomic) {
  const banks = Array.from({length: BANKS}, () => []);
  for (const {lane, offset} of activeLanes(warp)) {
    if (lane < firstLane || lane >= endLane) continue;
    for (let index = 0; index < warp.slotBytes / WORD_BYTES; index++) {
      const word = firstWordOf(offset, warp) + index;
      const bank = banks[word % BANKS];
      const sharer = !isAtomic && bank.find((entry) => entry.word === word);
      if (sharer) sharer.lanes.push(lane);
      else bank.push({word, lanes: [lane]});
    }
  }
  return banks;
}

// One group of lanes, with a row of banks for each wavefront that it takes.
function drawGroup(banks, top, rowHeight) {
  const rows = [];
  for (let turn = 0; turn < most(banks, (bank) => bank.length); turn++) {
    const y = top + turn * rowHeight;
    function drawCell(bank, index) {
      const cell = (kind, tip) => box(kind, index * LANE_WIDTH + 1, y, LANE_WIDTH - 2, rowHeight - 1, tip);
      if (!bank[turn]) return cell("blank", `bank ${index}`);
      return cell(turn === 0 ? "used" : "conflict", `bank ${index}, for lane ${bank[turn].lanes.join(", ")}`);
    }
    rows.push(svg("g", {class: "wavefront"}, banks.map(drawCell)));
  }
  return rows;
}

function describeBanks(warp, deepest) {
  const passes = Math.ceil(warp.size / warp.slotBytes);
  const sentences = [`This warp takes ${counted(warp.cost, "wavefront")}, and the ideal is ${count(warp.ideal)}.`];
  if (warp.groups.length > 1) sentences.push(`Its lanes are served in ${warp.groups.length} groups, one after another.`);
  if (deepest > 1) sentences.push(`A bank gives one word at a time, and the busiest is asked for ${deepest} at once.`);
  if (passes > 1) sentences.push(`The picture has the first ${warp.slotBytes} of each lane's ${count(warp.size)} bytes.`);
  return sentences.join(" ");
}

function drawBanks(warp, isAtomic) {
  const LABEL_WIDTH = 72;
  const GROUP_GAP = 4;
  const groups = warp.groups.map((lanes) => ({lanes, banks: wordsByBank(warp, lanes, isAtomic)}));
  const depthOf = ({banks}) => most(banks, (bank) => bank.length);
  const rowHeight = Math.min(14, 128 / sum(groups, depthOf));
  const hasLabels = groups.length > 1;
  const parts = drawLanes(warp);
  for (const {lane, offset} of activeLanes(warp)) {
    parts.push(wire(lane, ((firstWordOf(offset, warp) % BANKS) + 0.5) * LANE_WIDTH));
  }
  let top = MEMORY_TOP;
  for (const group of groups) {
    const [firstLane, endLane] = group.lanes;
    parts.push(drawGroup(group.banks, top, rowHeight));
    if (hasLabels) parts.push(svg("text", {x: WARP_WIDTH + 3, y: top + 10}, `lanes ${firstLane}–${endLane - 1}`));
    top += Math.max(depthOf(group) * rowHeight, 10) + GROUP_GAP;
  }
  for (let bank = 0; bank < BANKS; bank += 8) {
    parts.push(svg("text", {x: bank * LANE_WIDTH + 1, y: top + 9}, `bank ${bank}`));
  }
  const words = describeBanks(warp, most(groups, depthOf));
  return [
    picture(WARP_WIDTH + (hasLabels ? LABEL_WIDTH : 0), top + 12, words, parts),
    legend({used: "served first", conflict: "must wait", blank: "idle"}),
    html("p", {}, "Each row is a wavefront. ", words),
  ];
}

function drawWarp({warp, space, op, wasted, isExampleCut}) {
  if (isExampleCut) return aside("This page has no room for this launch's warp and cure. “--launch” reaches them.");
  if (!warp) return data.mode === "profile" && !wasted && aside("A profile keeps a warp only where there is waste.");
  return space === "shared" ? drawBanks(warp, op === "atomic") : drawSectors(warp);
}
