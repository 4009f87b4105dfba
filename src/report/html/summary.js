
function drawSummary() {
  const card = (figure, label, isBad) => h("div", {class: "card"}, h("b", {class: isBad ? "bad" : ""}, figure), label);
  const excess = ({actual, ideal}, unit) =>
    actual > 0 && card(`${(actual / ideal).toFixed(2)}×`, `the ideal ${unit}; ${count(actual - ideal)} in excess`, actual > ideal);
  const isCheck = data.mode === "check";
  const worst = data.rows.filter((row) => row.wasted > 0).slice(0, 5);
  document.title = `${data.title} · cudainstr`;
  add(section("title"), `${data.title} on ${data.device}${data.simulated ? " (simulated)" : ""} ${data.filters}`);
  add(section("summary"),
    data.missing.length > 0 && h("div", {class: "notice"}, h("b", {}, "Incomplete"), data.missing.map((gap) => h("p", {}, gap))),
    h("div", {class: "cards"},
      isCheck && [card(count(data.errors), `errors in ${data.checks.join(", ")}`, data.errors), card(count(data.warnings), "warnings")],
      excess(data.global, "global sectors"), excess(data.shared, "shared wavefronts"),
      !isCheck && card(count(data.requests), "warp requests"),
      card(count(data.launchCount), data.launchCount === 1 ? "launch" : "launches")),
    data.findings.map((finding) => h("div", {class: finding.isWarning ? "panel" : "notice"},
      finding.places.map(([file, line]) => [lineLink(file, line), " "]), h("pre", {tabindex: 0}, finding.text))),
    worst.length > 0 && h("ol", {"aria-label": "The most wasteful lines"}, worst.map((row) => h("li", {},
      lineLink(row.file, row.line), " ", h("b", {}, `${bytes(row.wasted)} wasted: `), row.headline,
      row.advice && h("div", {class: "faint"}, `${row.advice.pattern}. Cure: ${row.advice.cure}.`)))),
    !isCheck && worst.length === 0 && h("p", {}, "No line wastes traffic."),
    data.cuts.length > 0 && h("p", {class: "faint"}, `To stay small, this page has ${data.cuts.join(", ")}. Filters on “cudainstr report” reach the rest.`));
}
drawSummary();
