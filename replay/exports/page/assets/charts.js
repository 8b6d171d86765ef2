// Totals over the whole window. They are drawn in pixels, so that text keeps its size.
const PLOT = { height: 110, left: 52, top: 6, bottom: 92 };
const DASHES = ["", "6 3", "2 3", "9 3 2 3"];
const charts = [];

const peakOf = ({ levels }) => levels.reduce((a, b) => Math.max(a, b), 0);
// A severity has its colour everywhere in the page. Other series take hues in turn.
const strokeOf = ({ severity }, index) =>
  ({ class: classes("series", severity), "--hue": HUES[index], "stroke-dasharray": DASHES[index] });

function addChart(title, all, format, floor = 0) {
  const telling = all.filter(peakOf);
  const series = telling.slice(0, DASHES.length);
  if (!series.length) return;
  const chart = { title, series, format, peak: Math.max(floor, ...series.map(peakOf)), plot: el("div"), values: series.map(() => el("strong")) };
  const legend = series.map((each, index) =>
    el("span", {}, svg("svg", { viewBox: "0 0 24 8" }, svg("path", { ...strokeOf(each, index), d: "M0 4H24" })), `${each.label} `, chart.values[index]));
  charts.push(chart);
  byId("charts").append(el("div", {},
    el("h2", {}, title, telling.length > series.length && muted(`the fullest ${series.length} of ${number(telling.length)}`)),
    chart.plot, el("div", { class: "legend" }, legend)));
}

function drawChart(chart) {
  const { title, series, format, peak } = chart;
  const width = chart.plot.clientWidth;
  const x = (stop) => PLOT.left + ((width - PLOT.left - 2) * stop) / Math.max(lastStop, 1);
  const y = (level) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * level) / peak;
  const outline = (levels) => levels.reduce(
    (path, level, stop) => (stop && level !== levels[stop - 1] ? `${path}H${x(stop).toFixed(1)}V${y(level).toFixed(1)}` : path),
    `M${x(0)} ${y(levels[0])}`) + `H${x(lastStop)}`;
  const onclick = ({ clientX, currentTarget }) =>
    stepTo(Math.round(((clientX - currentTarget.getBoundingClientRect().left - PLOT.left) / (width - PLOT.left - 2)) * lastStop));
  Object.assign(chart, { x, cursor: svg("line", { class: "cursor", y1: 0, y2: PLOT.bottom }) });
  fill(chart.plot, svg("svg", { class: "plot", width, height: PLOT.height, role: "img", "aria-label": title, onclick },
    [0, peak].map((level) => [
      svg("line", { class: "rule", x1: PLOT.left, x2: width, y1: y(level), y2: y(level) }),
      svg("text", { x: PLOT.left - 6, y: y(level) + 4, "text-anchor": "end" }, format(level)),
    ]),
    svg("text", { x: width - 1, y: PLOT.height - 4, "text-anchor": "end" }, "logical order →"),
    series.map((each, index) => svg("path", { ...strokeOf(each, index), d: outline(each.levels) })), chart.cursor));
}

function buildCharts() {
  const compact = (value) => (value < 1e5 ? number(value, 1) : value.toLocaleString("en-US", { notation: "compact" }));
  const fillOf = (pool) => levelsOf(claimsOn(pool), (claim) => claim.bytes).map((bytes, stop) => bytes / (capacityAt(pool, stop) ?? Infinity));
  const fills = resources.filter((each) => isPool(each) && claimsOn(each).length).map((pool) => ({ label: pool.label, levels: fillOf(pool) }));
  const ofSeverity = (severity) => ({ label: severity, severity, levels: levelsOf(faults.filter((fault) => fault.severity === severity), () => 1) });
  const tiers = counters.filter((each) => each.name === "kv").map(({ key, levels }) => ({ label: key || "blocks", levels }));
  addChart("GPUs", [{ label: "held", levels: gpuMilliHeld.map((milli) => milli / 1000) }], compact);
  addChart("Open faults", SEVERITIES.map(ofSeverity), compact);
  addChart("Pools, as claimed", fills.sort((a, b) => peakOf(b) - peakOf(a)), (share) => `${Math.round(100 * share)}%`, 1);
  addChart("KV blocks by tier", tiers, compact);
  byId("charts").hidden = !charts.length;
}

function showCharts() {
  for (const { cursor, x, series, values, format } of charts) {
    setAttributes(cursor, { x1: x(view.stop), x2: x(view.stop) });
    series.forEach(({ levels }, index) => fill(values[index], format(levels[view.stop])));
  }
}
