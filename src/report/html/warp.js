// One real request: its lanes, against the sectors or the banks that they touch.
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

function drawSectors(warp) {
  const HEIGHT = 26;
  const GAP = 3;
  const size = Math.min(warp.size, SECTOR_BYTES);
  const sectorOf = (offset) => Math.floor(offset / SECTOR_BYTES);
  const sectors = [...new Set(warp.offsets.map(sectorOf))].sort((a, b) => a - b);
  const width = WARP_WIDTH / Math.max(sectors.length, 4);
  const byteWidth = (width - GAP) / SECTOR_BYTES;
  const drawSector = (sector, index) =>
    box("wasted", index * width, MEMORY_TOP, width - GAP, HEIGHT, `the sector at +${sector * SECTOR_BYTES}`);
  function drawAccess({lane, offset}) {
    const start = offset % SECTOR_BYTES;
    const x = sectors.indexOf(sectorOf(offset)) * width + start * byteWidth;
    const wide = Math.max(1, Math.min(size, SECTOR_BYTES - start) * byteWidth - 0.5);
    return [
      wire(lane, x + (size * byteWidth) / 2),
      box("used", x, MEMORY_TOP, wide, HEIGHT, `lane ${lane} at +${offset}`),
    ];
  }
  const moved = sectors.length * SECTOR_BYTES;
  const used = Math.min(new Set(warp.offsets).size * size, moved);
  const words = `This warp moves ${sectors.length} sectors, ${moved} bytes, and uses ${used} of them.`;
  const parts = [drawLanes(warp), sectors.map(drawSector), activeLanes(warp).map(drawAccess)];
  return [
    picture(WARP_WIDTH, MEMORY_TOP + HEIGHT + 2, words, parts),
    legend({used: "bytes that a lane wants", wasted: "bytes moved for nothing"}),
    html("p", {}, words),
  ];
}

// By bank: the words that it is asked for, each with its lanes. Lanes share a word unless they are atomic.
function wordsByBank(warp, isAtomic) {
  const banks = Array.from({length: BANKS}, () => []);
  const wordsPerLane = Math.ceil(Math.min(warp.size, 16) / WORD_BYTES);
  for (const {lane, offset} of activeLanes(warp)) {
    const first = Math.floor(offset / WORD_BYTES);
    for (let index = 0; index < wordsPerLane; index++) {
      const word = first + index;
      const bank = banks[word % BANKS];
      const sharer = !isAtomic && bank.find((entry) => entry.word === word);
      if (sharer) sharer.lanes.push(lane);
      else bank.push({word, lanes: [lane]});
    }
  }
  return banks;
}

function drawBanks(warp, isAtomic) {
  const banks = wordsByBank(warp, isAtomic);
  const depth = most(banks, (bank) => bank.length);
  const least = Math.ceil(sum(banks, (bank) => bank.length) / BANKS);
  const step = Math.min(14, 128 / depth);
  const bottom = MEMORY_TOP + depth * step;
  function drawBank(bank, index) {
    const x = index * LANE_WIDTH + 1;
    const cell = (kind, turn, tip) => box(kind, x, MEMORY_TOP + turn * step, LANE_WIDTH - 2, step - 1, tip);
    const drawWord = ({lanes}, turn) =>
      cell(turn < least ? "used" : "conflict", turn, `bank ${index}, for lane ${lanes.join(", ")}`);
    const label = index % 8 === 0 && svg("text", {x, y: bottom + 13}, `bank ${index}`);
    return [cell("blank", 0, `bank ${index}`), bank.map(drawWord), label];
  }
  const bankOf = (offset) => Math.floor(offset / WORD_BYTES) % BANKS;
  const wires = activeLanes(warp).map(({lane, offset}) => wire(lane, (bankOf(offset) + 0.5) * LANE_WIDTH));
  const words = `A bank gives one word at a time. The busiest is asked for ${depth}; spread evenly, it would be ${least}.`;
  return [
    picture(WARP_WIDTH, bottom + 16, words, drawLanes(warp), wires, banks.map(drawBank)),
    legend({used: "served at once", conflict: "must wait", blank: "idle"}),
    html("p", {}, words),
  ];
}

function drawWarp({warp, space, op}) {
  if (!warp)
    return data.mode === "profile" && html("p", {class: "faint"}, "A profile keeps a warp only where there is waste.");
  if (space === "global") return warp.size > 0 && drawSectors(warp);
  return space === "shared" && warp.size > 0 && drawBanks(warp, op === "atomic");
}
