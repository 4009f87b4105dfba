// What the reader has chosen. It lives in the address, so a reload, a shared link and Back all show the same.
//
// Controls only call `changeView`. Whatever shows a choice, the controls included, is drawn from `view` by a watcher.

// Texts by name. A choice that is left at its default is absent.
let view = {};
const watchers = [];

// `draw` runs when the page opens, and whenever one of these choices changes. Watchers run in the order of this call.
function watch(names, draw) {
  watchers.push({names, draw, drawnFor: null});
}

function showView(choices) {
  const made = Object.entries(choices).filter(([, value]) => value !== undefined && value !== "");
  view = Object.fromEntries(made.map(([name, value]) => [name, String(value)]));
  for (const watcher of watchers) {
    const values = JSON.stringify(watcher.names.map((name) => view[name]));
    if (values === watcher.drawnFor) continue;
    watcher.drawnFor = values;
    watcher.draw();
  }
}

const addressOf = (choices) => `#${new URLSearchParams(choices)}`;
const choicesInAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// A step that Back undoes.
function changeView(changes) {
  const before = addressOf(view);
  showView({...view, ...changes});
  if (addressOf(view) !== before) history.pushState(null, "", addressOf(view));
}

// Brings the address up to date after `showView`, and adds no step.
function amendAddress() {
  if (addressOf(view) !== addressOf(choicesInAddress())) history.replaceState(null, "", addressOf(view));
}
