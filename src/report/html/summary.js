// The title, and the section "Summary": what is missing, the totals, the findings and the worst lines.

const card = (figure, label, isBad) =>
  html("div", {class: "card"}, html("b", {class: isBad ? "bad" : ""}, figure), label);

function excessCard({actual, ideal}, unit) {
  if (actual === 0) return null;
  return card(
    `${(actual / ideal).toFixed(2)}×`,
    `the ideal ${unit}; ${count(actual - ideal)} in excess`,
    actual > ideal,
  );
}

function drawCards(isCheck) {
  return html(
    "div",
    {class: "cards"},
    isCheck && card(count(data.errors), `errors in ${data.checks.join(", ")}`, data.errors > 0),
    isCheck && card(count(data.warnings), "warnings"),
    excessCard(data.global, "global sectors"),
    excessCard(data.shared, "shared wavefronts"),
    !isCheck && card(count(data.requests), "warp requests"),
    card(count(data.launchCount), data.launchCount === 1 ? "launch" : "launches"),
  );
}

function drawFinding({isWarning, places, text}) {
  const links = places.map(([file, line]) => [lineLink(file, line), " "]);
  return html("div", {class: isWarning ? "panel" : "notice"}, links, html("pre", {tabindex: 0}, text));
}

function drawWaste({file, line, wasted, headline, advice}) {
  const cure = advice && html("div", {class: "faint"}, `${advice.pattern}. Cure: ${advice.cure}.`);
  return html("li", {}, lineLink(file, line), " ", html("b", {}, `${bytes(wasted)} wasted: `), headline, cure);
}

function drawSummary() {
  const MOST_LINES = 5;
  const summary = section("summary");
  const isCheck = data.mode === "check";
  document.title = `${data.title} · cudainstr`;
  add(section("title"), `${data.title} on ${data.device}${data.simulated ? " (simulated)" : ""} ${data.filters}`);
  if (data.missing.length > 0) {
    const gaps = data.missing.map((gap) => html("p", {}, gap));
    add(summary, html("div", {class: "notice"}, html("b", {}, "Incomplete"), gaps));
  }
  for (const note of data.notes) add(summary, html("p", {class: "panel"}, note));
  add(summary, drawCards(isCheck), data.findings.map(drawFinding));
  const worst = data.rows.filter((row) => row.wasted > 0).slice(0, MOST_LINES);
  if (worst.length > 0) {
    add(summary, html("ol", {"aria-label": "The most wasteful lines"}, worst.map(drawWaste)));
  } else if (!isCheck) {
    add(summary, html("p", {}, "No line wastes traffic."));
  }
  if (data.cuts.length > 0) {
    const note = `To stay small, this page has ${data.cuts.join(", ")}. Filters on “cudainstr report” reach the rest.`;
    add(summary, html("p", {class: "faint"}, note));
  }
}

drawSummary();
