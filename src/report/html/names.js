// How files and kernels are named. A name may be shortened, but never so that it could be another's.

// By path: its last parts, as many as it takes to tell it from every other file on the page.
function shortenPaths(paths) {
  const LONGEST_WHOLE_PATH = 40;
  const endingsOf = (path) => path.split("/").map((_, index, parts) => parts.slice(-index - 1).join("/"));
  const owners = new Map();
  for (const ending of paths.flatMap(endingsOf)) owners.set(ending, (owners.get(ending) ?? 0) + 1);
  function shorten(path) {
    if (path.length <= LONGEST_WHOLE_PATH) return path;
    const ending = endingsOf(path).find((ending) => owners.get(ending) === 1) ?? path;
    return ending === path ? path : `…/${ending}`;
  }
  return new Map(paths.map((path) => [path, shorten(path)]));
}

function everyFile() {
  const files = [
    data.rows.map((row) => row.file),
    [...data.faults, ...data.findings].map(({places}) => places.map(([file]) => file)),
    data.launches.listed.map(({rows}) => rows.map(([file]) => file)),
    data.memory.allocations.map(({lines}) => lines.map(([file]) => file)),
    data.memory.deadStores.map((store) => store.file),
  ];
  return [...new Set(files.flat(2))];
}

const fileLabels = shortenPaths(everyFile());
const place = (file, line) => `${fileLabels.get(file)}:${line}`;

// The data calls a kernel by a label that is its own. This has the names that were too long for one.
const wholeNames = new Map(data.wholeNames);
const kernelName = (kernel) => html("span", {title: wholeNames.get(kernel) ?? kernel}, kernel);
