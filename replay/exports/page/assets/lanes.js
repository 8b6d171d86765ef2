const LANES = { events: 48, count: 12, height: 22, label: 150, width: 960 };
const GLYPHS = { fault: "✕", allocation: "■", kv: "○", job: "▲", operator: "◆" };

// The events around one, as far as their sources fit. Its own causes are brought in from afar.
function rowsAround(centre) {
  const rows = new Set([centre, ...(events[centre].cites ?? []).slice(0, 4)]);
  const sources = new Set([...rows].map((row) => events[row].source));
  for (let reach = 1; reach < 4 * LANES.events && rows.size < LANES.events; reach++) {
    for (const row of [centre - reach, centre + reach].filter((each) => events[each])) {
      if (sources.size < LANES.count) sources.add(events[row].source);
      if (sources.has(events[row].source)) rows.add(row);
    }
  }
  return [[...rows].sort((a, b) => a - b), [...sources].sort(byName)];
}

function showLanes(stop, centre) {
  if (!events.length) return;
  const [rows, sources] = rowsAround(Math.max(centre, 0));
  const step = (LANES.width - LANES.label) / LANES.events;
  const x = (row) => LANES.label + step * (rows.indexOf(row) + 0.5);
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
    const look = `mark ${family in GLYPHS ? family : ""} ${event.stop > stop ? "later" : ""}`;
    const glyph = { "fault.cleared": "✓", "allocation.released": "□" }[event.type] ?? GLYPHS[family] ?? "·";
    return svg("text", { class: look, x: x(row), y: y(row), onclick: () => jumpTo(row) },
      glyph, svg("title", {}, `${idOf(event)}\n${event.type} ${event.text}`));
  };
  byId("lanes").replaceChildren(
    svg("svg", { viewBox: `0 0 ${LANES.width} ${height}`, role: "img", "aria-label": "Events by source" },
      svg("marker", { id: "head", viewBox: "0 0 6 6", refX: 4, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" },
        svg("path", { d: "M0 0L6 3L0 6z", fill: "context-stroke" })),
      sources.flatMap((source) => [
        svg("line", { class: "rule", x1: LANES.label, x2: LANES.width, y1: laneY(source), y2: laneY(source) }),
        svg("text", { x: 0, y: laneY(source) + 4 }, clipped(source, 22)),
      ]),
      centre >= 0 && svg("line", { class: "cursor", x1: x(centre), x2: x(centre), y1: 0, y2: height }),
      rows.flatMap((row) => (events[row].cites ?? []).filter((cause) => rows.includes(cause)).map((cause) => arrow(cause, row))),
      rows.map(mark)),
    muted("✕ fault   ✓ cleared   ■ request or grant   □ release   ▲ job   ○ KV   ◆ operator   · other"),
  );
}
