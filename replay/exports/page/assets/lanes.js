// A lane for each source, with the events around the current one. It is drawn in pixels, so that text keeps its size.
const LANES = { step: 18, count: 12, height: 22, letter: 6.5 };
const GLYPHS = new Map([
  ["fault.cleared", "✓"], ["allocation.released", "□"],
  ["fault", "✕"], ["allocation", "■"], ["kv", "○"], ["job", "▲"], ["operator", "◆"],
]);
let lanesWidth = 0;

// The events around one, as far as their sources fit. Its own causes are brought in from afar.
function rowsAround(centre, count) {
  const rows = new Set([centre, ...(events[centre].cites ?? []).slice(0, 4)]);
  const sources = new Set([...rows].map((row) => events[row].source));
  for (let reach = 1; reach < 4 * count && rows.size < count; reach++) {
    for (const row of [centre - reach, centre + reach].filter((each) => events[each])) {
      if (sources.size < LANES.count) sources.add(events[row].source);
      if (sources.has(events[row].source) && rows.size < count) rows.add(row);
    }
  }
  return [[...rows].sort((a, b) => a - b), [...sources].sort(byName)];
}

function showLanes() {
  byId("sources").hidden = !events.length;
  if (!events.length) return;
  const centre = view.event?.row ?? events.findLastIndex((event) => event.stop <= view.stop);
  const labelWidth = Math.min(150, Math.round(lanesWidth / 4));
  const count = Math.max(Math.floor((lanesWidth - labelWidth) / LANES.step), 6);
  const [rows, sources] = rowsAround(Math.max(centre, 0), count);
  const x = (row) => labelWidth + ((lanesWidth - labelWidth) / count) * (rows.indexOf(row) + 0.5);
  const pitch = Math.max(LANES.height, 90 / sources.length);
  const laneY = (source) => pitch * (sources.indexOf(source) + 0.7);
  const y = (row) => laneY(events[row].source);
  const height = pitch * sources.length + 8;
  const arrow = (cause, effect) => {
    const [from, to] = [x(cause) + 4, x(effect) - 7];
    const bend = y(cause) === y(effect) ? -Math.min(0.8 * pitch, 8 + (to - from) / 4) : 0;
    const middle = (from + to) / 2;
    const d = `M${from} ${y(cause)}C${middle} ${y(cause) + bend} ${middle} ${y(effect) + bend} ${to} ${y(effect)}`;
    return svg("path", { class: "arrow", d, "marker-end": "url(#head)" });
  };
  const mark = (row) => {
    const event = events[row];
    const family = event.type.split(".")[0];
    const look = classes("mark", event.type === "fault.raised" && "fault", family === "allocation" && family, event.stop > view.stop && "later");
    return svg("text", { class: look, x: x(row), y: y(row), onclick: () => jumpTo(event.stop, event) },
      GLYPHS.get(event.type) ?? GLYPHS.get(family) ?? "·", svg("title", {}, `${event.id}\n${event.type} ${event.text}`));
  };
  const meanings = ["✕ fault", "✓ cleared", "■ request or grant", "□ release", "▲ job", "○ KV", "◆ operator", "· other"];
  fill(byId("lanes"),
    svg("svg", { width: lanesWidth, height, role: "img", "aria-label": "Events by source" },
      svg("marker", { id: "head", viewBox: "0 0 6 6", refX: 4, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" },
        svg("path", { d: "M0 0L6 3L0 6z", fill: "context-stroke" })),
      sources.map((source) => [
        svg("line", { class: "rule", x1: labelWidth, x2: lanesWidth, y1: laneY(source), y2: laneY(source) }),
        svg("text", { x: 0, y: laneY(source) + 4 }, clipped(source, Math.floor(labelWidth / LANES.letter)), svg("title", {}, source)),
      ]),
      centre >= 0 && svg("line", { class: "cursor", x1: x(centre), x2: x(centre), y1: 0, y2: height }),
      rows.map((row) => (events[row].cites ?? []).filter((cause) => rows.includes(cause)).map((cause) => arrow(cause, row))),
      rows.map(mark)),
    el("div", { class: "legend muted" }, meanings.map((meaning) => el("span", {}, meaning)),
      sources.length === LANES.count && el("span", {}, `Only the ${LANES.count} sources that wrote nearest are drawn.`)));
}
