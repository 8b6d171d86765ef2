const PLOT = { width: 460, height: 110, left: 52, top: 6, bottom: 92 };
const DASHES = ["", "6 3", "2 3", "9 3 2 3"];
const plots = [];
let seek;

function chart([title, series, format, floor = 0]) {
  const peak = series.reduce((most, { levels }) => levels.reduce((a, b) => Math.max(a, b), most), floor);
  const x = (stop) => PLOT.left + ((PLOT.width - PLOT.left - 2) * stop) / Math.max(lastStop, 1);
  const y = (level) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * level) / peak;
  const stroke = (index) => ({ class: "series", "--hue": HUES[index], "stroke-dasharray": DASHES[index] });
  const outline = (levels) => levels.reduce((path, level, stop) =>
    stop && level !== levels[stop - 1] ? `${path}H${x(stop).toFixed(1)}V${y(level).toFixed(1)}` : path, `M${x(0)} ${y(levels[0])}`) + `H${x(lastStop)}`;
  const cursor = svg("line", { class: "cursor", y1: 0, y2: PLOT.bottom });
  const onclick = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    seek(Math.round(((((clientX - box.left) / box.width) * PLOT.width - PLOT.left) / (PLOT.width - PLOT.left)) * lastStop));
  };
  const values = series.map(() => el("strong"));
  plots.push({ cursor, x, series, values, format });
  return el("div", {}, el("h2", {}, title),
    svg("svg", { class: "plot", viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title, onclick },
      [0, peak].flatMap((level) => [
        svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.width, y1: y(level), y2: y(level) }),
        svg("text", { x: PLOT.left - 6, y: y(level) + 4, "text-anchor": "end" }, format(level)),
      ]),
      svg("text", { x: PLOT.width, y: PLOT.height - 4, "text-anchor": "end" }, "logical order →"),
      series.map(({ levels }, index) => svg("path", { ...stroke(index), d: outline(levels) })), cursor),
    el("div", { class: "legend" }, series.map(({ label }, index) =>
      el("span", {}, svg("svg", { viewBox: "0 0 24 8" }, svg("path", { ...stroke(index), d: "M0 4H24" })), `${clipped(label, 24)} `, values[index]))));
}

function buildCharts() {
  const compact = (value) => value.toLocaleString("en-US", value < 1e5 ? { maximumFractionDigits: 1 } : { notation: "compact" });
  const claimsOn = Map.groupBy(claims, (claim) => claim.resource);
  const fills = pools.filter((pool) => pool.bytes).map((pool) =>
    ({ label: pool.resource, levels: levelsOf(claimsOn.get(pool.resource) ?? [], (claim) => claim.bytes).map((bytes) => bytes / pool.bytes) }));
  const peakOf = ({ levels }) => levels.reduce((a, b) => Math.max(a, b));
  const named = (name) => counters.filter((each) => each.name === name).map(({ key, levels }) => ({ label: key || "blocks", levels }));
  const ofSeverity = (severity) => ({ label: severity, levels: levelsOf(faults.filter((fault) => fault.severity === severity), () => 1) });
  const telling = (series) => series.filter(({ levels }) => levels.some(Boolean)).slice(0, DASHES.length);
  const charts = [
    ["GPUs", telling([{ label: "held", levels: gpuMilliHeld.map((milli) => milli / 1000) }]), compact],
    ["Open faults", telling(SEVERITIES.map(ofSeverity)), compact],
    ["Fullest pools, as claimed", telling(fills.sort((a, b) => peakOf(b) - peakOf(a))), (share) => `${Math.round(100 * share)}%`, 1],
    ["KV blocks by tier", telling(named("kv")), compact],
  ].filter(([, series]) => series.length);
  if (charts.length === 1) PLOT.width *= 2;
  byId("charts").append(...charts.map(chart));
  if (!charts.length) byId("charts").remove();
}

function showCharts(stop) {
  for (const { cursor, x, series, values, format } of plots) {
    build(cursor, { x1: x(stop), x2: x(stop) }, []);
    series.forEach(({ levels }, index) => (values[index].textContent = format(levels[stop])));
  }
}
