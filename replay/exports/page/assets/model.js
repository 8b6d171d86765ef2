// A stop is one position of the slider. A span holds from the stop `from` up to, but not at, `to`.
const data = JSON.parse(byId("data").textContent);
const lastStop = data.clocks.length - 1;

function unpack({ rows, columns }) {
  const table = Array.from({ length: rows }, () => ({}));
  for (const [name, { values, runs, words }] of Object.entries(columns)) {
    let row = 0;
    values.forEach((value, index) => {
      for (let left = runs ? runs[index] : 1; left > 0; left--) {
        table[row++][name] = words && value != null ? words[value] : value;
      }
    });
  }
  if (columns.name_step) {
    let place = 0;
    for (const row of table) row.resource = data.names[(place += row.name_step)];
  }
  return table;
}

const [events, resourceRows, claims, troubles, cutOffs] =
  [data.events, data.resources, data.claims, data.faults, data.cut_offs].map(unpack);
// A host that the fabric has lost is drawn as failed, and has no fault of its own.
const faults = troubles.filter((row) => !row.is_isolation);
const resources = new Map(resourceRows.map((row) => [row.resource, row]));
const idOf = (event) => `${event.source}/${event.epoch}#${event.seq}`;
const rowOfEvent = new Map(events.map((event, row) => [idOf(event), row]));
const holds = (span, stop) => span.from <= stop && stop < span.to;

function accumulate(changes) {
  const levels = new Float64Array(lastStop + 2);
  for (const [stop, change] of changes) levels[stop] += change;
  for (let stop = 1; stop <= lastStop; stop++) levels[stop] += levels[stop - 1];
  return levels.subarray(0, lastStop + 1);
}

const levelsOf = (spans, amount) =>
  accumulate(spans.flatMap((span) => [[span.from, amount(span)], [span.to, -amount(span)]]));
const counters = data.counters.map(({ name, key, stops, changes }) =>
  ({ name, key, levels: accumulate(stops.map((stop, index) => [stop, changes[index]])) }));
const total = (name, stop) => counters.reduce((sum, each) => sum + (each.name === name ? each.levels[stop] : 0), 0);
const gpuMilliHeld = levelsOf(claims, (claim) => claim.gpu_milli);

// A job keeps its letter and hue throughout. The largest get theirs first, so they differ most.
const HUES = [212, 140, 275, 50, 178, 320, 92, 242];
const jobWeights = new Map();
for (const claim of claims) {
  jobWeights.set(claim.job, (jobWeights.get(claim.job) ?? 0) + (claim.gpu_milli + 1) * (claim.to - claim.from));
}
const badges = new Map([...jobWeights].sort((a, b) => b[1] - a[1]).map(([job], place) =>
  [job, { letter: "ABCDEFGHJKLMNPQRSTUVWYZabdeghkmnqrt".at(place % 35), hue: HUES[place % HUES.length] }]));

const spansAbove = Map.groupBy(unpack(data.fails_with), (row) => row.resource);
const failsWith = (name, stop) =>
  [name, ...(spansAbove.get(name) ?? []).filter((span) => holds(span, stop)).map((span) => span.above)];

function stateAt(stop) {
  const held = claims.filter((claim) => holds(claim, stop));
  const open = faults.filter((fault) => holds(fault, stop));
  const byResource = (rows) => Map.groupBy(rows, (row) => row.resource);
  const faultsOn = byResource(troubles.filter((row) => holds(row, stop)));
  return { stop, held, open, claimsOn: byResource(held), faultsOn };
}
