
// One real request: its lanes, against the sectors or the banks that they touch.
const WARP_WIDTH = 480, LANE_WIDTH = WARP_WIDTH / 32;

function activeLanes({mask, offsets}) {
  const lanes = [...Array(32).keys()].filter((lane) => (mask >>> lane) & 1);
  return offsets.map((offset, rank) => ({lane: lanes[rank], offset}));
}

function drawLanes(warp) {
  return [...Array(32).keys()].map((lane) => [
    box((warp.mask >>> lane) & 1 ? "used" : "blank", lane * LANE_WIDTH + 1, 14, LANE_WIDTH - 2, 9, `lane ${lane}`),
    lane % 8 === 0 && s("text", {x: lane * LANE_WIDTH + 1, y: 10}, `lane ${lane}`),
  ]);
}

const wire = (lane, x, y) =>
  s("path", {class: "wire", d: `M${(lane + 0.5) * LANE_WIDTH} 23 C${(lane + 0.5) * LANE_WIDTH} 44 ${x} ${y - 20} ${x} ${y}`});

function drawSectors(warp) {
  const lanes = activeLanes(warp), size = Math.min(warp.size, 32);
  const sectors = [...new Set(lanes.map(({offset}) => Math.floor(offset / 32)))].sort((a, b) => a - b);
  const width = WARP_WIDTH / Math.max(sectors.length, 4), scale = (width - 3) / 32;
  const x = (offset) => sectors.indexOf(Math.floor(offset / 32)) * width + (offset % 32) * scale;
  const used = Math.min(new Set(warp.offsets).size * size, sectors.length * 32);
  const words = `This warp moves ${sectors.length} sectors, ${sectors.length * 32} bytes, and uses ${used} of them.`;
  return [
    picture(WARP_WIDTH, 92, words, drawLanes(warp),
      sectors.map((sector, index) => box("wasted", index * width, 64, width - 3, 26, `the sector at +${sector * 32}`)),
      lanes.map(({lane, offset}) => [
        wire(lane, x(offset) + size * scale / 2, 64),
        box("used", x(offset), 64, Math.max(1, Math.min(size, 32 - (offset % 32)) * scale - 0.5), 26, `lane ${lane} at +${offset}`)])),
    key({used: "bytes that a lane wants", wasted: "bytes moved for nothing"}), h("p", {}, words)];
}

function drawBanks(warp, isAtomic) {
  const lanes = activeLanes(warp), banks = [...Array(32)].map(() => []);
  const span = Math.ceil(Math.min(warp.size, 16) / 4);
  for (const {lane, offset} of lanes) {
    for (let word = Math.floor(offset / 4), left = span; left--; word++) {
      const sharer = !isAtomic && banks[word % 32].find((entry) => entry.word === word);
      if (sharer) sharer.lanes.push(lane);
      else banks[word % 32].push({word, lanes: [lane]});
    }
  }
  const depth = most(banks, (bank) => bank.length), least = Math.ceil(sum(banks, (bank) => bank.length) / 32);
  const step = Math.min(14, 128 / depth);
  const words = `A bank gives one word at a time. The busiest is asked for ${depth}; spread evenly, it would be ${least}.`;
  return [
    picture(WARP_WIDTH, 80 + depth * step, words, drawLanes(warp),
      lanes.map(({lane, offset}) => wire(lane, ((Math.floor(offset / 4) % 32) + 0.5) * LANE_WIDTH, 64)),
      banks.map((bank, index) => [
        box("blank", index * LANE_WIDTH + 1, 64, LANE_WIDTH - 2, step - 1, `bank ${index}`),
        bank.map((entry, turn) => box(turn < least ? "used" : "conflict", index * LANE_WIDTH + 1, 64 + turn * step,
          LANE_WIDTH - 2, step - 1, `bank ${index}, for lane ${entry.lanes.join(", ")}`)),
        index % 8 === 0 && s("text", {x: index * LANE_WIDTH + 1, y: 77 + depth * step}, `bank ${index}`)])),
    key({used: "served at once", conflict: "must wait", blank: "idle"}), h("p", {}, words)];
}

function drawWarp({warp, space, op}) {
  if (!warp) return data.mode === "profile" && h("p", {class: "faint"}, "A profile keeps a warp only where there is waste.");
  if (space === "global") return warp.size > 0 && drawSectors(warp);
  return space === "shared" && warp.size > 0 && drawBanks(warp, op === "atomic");
}
