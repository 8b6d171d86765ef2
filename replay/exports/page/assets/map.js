const DENSE_FROM = 300;
// Laying out a letter in each of so many cells takes a browser seconds at every step.
const UNLETTERED_FROM = 20_000;
const CHIPS_MAX = 48;
const POOLS_MAX = 24;
const cells = [];
const poolViews = [];
const ofKind = (...kinds) => resourceRows.filter((row) => kinds.includes(row.kind)).sort((a, b) => byName(a.resource, b.resource));
const pools = ofKind("pool", "storage");

// `share` is which of a host's GPUs the cell stands for, where they are only counted.
function addCell(name, host, share = null) {
  const node = el("span", { class: "cell" });
  cells.push({ node, name, host, share, look: null });
  return node;
}

function rackOf(host) {
  const chain = new Set([host]);
  for (const name of chain) if (resources.get(name)?.parent != null) chain.add(resources.get(name).parent);
  const above = [...chain].slice(1);
  return above.find((name) => resources.get(name)?.kind === "rack") ?? above.at(-1) ?? resources.get(host)?.domains?.[0] ?? "";
}

const gpusOfHost = Map.groupBy(ofKind("gpu"), (gpu) => gpu.parent ?? gpu.resource);
const hosts = [...new Set([...gpusOfHost.keys(), ...ofKind("node", null, "rank").map((row) => row.resource)])].sort(byName);

function hostView(host) {
  const gpus = gpusOfHost.get(host) ?? [];
  const declared = Math.min(Math.ceil((resources.get(host)?.gpu_milli ?? 0) / 1000), 64);
  let parts = gpus.map((gpu) => addCell(gpu.resource, host));
  if (gpus[0]?.resource !== host) {
    for (let share = gpus.length; share < declared; share++) parts.push(addCell(host, host, share));
  }
  if (!parts.length) parts = [addCell(host, host)];
  const across = Math.min(parts.length, parts.length > 16 ? 8 : 4);
  const name = parts.length > 1 && el("span", { class: "name", title: host }, host);
  return el("div", { class: "host" }, name, el("div", { class: "cells", "--across": across }, parts));
}

function buildMap() {
  const map = byId("map");
  for (const [rack, its] of [...Map.groupBy(hosts, rackOf)].sort((a, b) => byName(a[0], b[0]))) {
    const label = rack || counted(its.length, "machine");
    map.append(el("div", { class: rack ? "rack named" : "rack" }, el("span", { class: "name" }, label), el("div", {}, its.map(hostView))));
  }
  map.classList.toggle("dense", cells.length >= DENSE_FROM);
  map.classList.toggle("vast", cells.length >= UNLETTERED_FROM);
  if (!hosts.length) map.append(muted("No machine is declared, claimed or faulty."));
  const shared = ofKind("switch", "pdu");
  if (shared.length && shared.length <= CHIPS_MAX) {
    map.append(el("div", { class: "shelf" }, shared.map((row) => el("span", {}, addCell(row.resource, null), clipped(row.resource, 28)))));
  }
  for (const pool of pools.slice(0, POOLS_MAX)) poolViews.push({ pool, text: muted(""), meter: el("meter") });
  map.append(el("div", { class: "shelf" }, poolViews.map(({ pool, text, meter }) =>
    el("div", { class: "pool" }, addCell(pool.resource, null), clipped(pool.resource, 20), meter, text))));
  const key = [["", "", "free or sound"], ["held", "A", "held by job A"], ["held part", "A", "partly held"],
    ["held", "+", "shared"], ["degraded", "!", "degraded"], ["fatal", "✕", "under a fatal fault"], ["absent", "", "not declared now"]];
  byId("key").append(...key.map(([look, glyph, meaning]) =>
    el("span", {}, el("span", { class: `cell ${look}`, "--hue": HUES[0] }, glyph), meaning, " ")));
}

// Claims that name only a host are drawn on its free cells, in order. Which GPUs they had is unknown.
function countedClaims(state, cell, taken) {
  const wanted = cell.host != null && (cell.name !== cell.host || cell.share != null) ? state.claimsOn.get(cell.host) ?? [] : [];
  if (!wanted.length) return [];
  const from = taken.get(cell.host) ?? 0;
  taken.set(cell.host, from + 1000);
  let end = 0;
  return wanted.flatMap((claim) => {
    const start = end;
    end += claim.gpu_milli;
    const overlap = Math.min(end, from + 1000) - Math.max(start, from);
    return overlap > 0 ? [{ job: claim.job, gpu_milli: overlap, isCounted: true }] : [];
  });
}

function showMap(state) {
  const taken = new Map();
  for (const cell of cells) {
    const own = (cell.share == null && cell.host != null && state.claimsOn.get(cell.name)) || null;
    const held = own ?? countedClaims(state, cell, taken);
    const jobs = [...new Set(held.map((claim) => claim.job))];
    const open = failsWith(cell.name, state.stop).flatMap((name) => state.faultsOn.get(name) ?? []);
    const health = ["fatal", "degraded"].find((severity) => open.some((fault) => fault.severity === severity));
    const milli = held.reduce((sum, claim) => sum + claim.gpu_milli, 0);
    const isAbsent = resources.has(cell.name) && !holds(resources.get(cell.name), state.stop);
    const classes = ["cell", jobs.length && "held", milli > 0 && milli < 1000 && "part", health, isAbsent && "absent"];
    const title = [
      cell.name,
      ...jobs.map((job) => `held by ${job}${own ? "" : ", which named only a count of this host's GPUs"}`),
      ...open.map((fault) => `${fault.severity}, on ${fault.resource}: ${fault.text}`),
    ].join("\n");
    const className = classes.filter(Boolean).join(" ");
    if (cell.look === (cell.look = className + title)) continue;
    const badge = badges.get(jobs[0]);
    cell.node.className = className;
    cell.node.title = title;
    const letter = cells.length >= UNLETTERED_FROM ? "" : badge?.letter ?? "";
    cell.node.textContent = { fatal: "✕", degraded: "!" }[health] ?? (jobs.length > 1 ? "+" : letter);
    cell.node.style.setProperty("--hue", badge?.hue ?? 0);
  }
  for (const { pool, text, meter } of poolViews) {
    const bytes = (state.claimsOn.get(pool.resource) ?? []).reduce((sum, claim) => sum + claim.bytes, 0);
    build(meter, { value: pool.bytes ? bytes / pool.bytes : 0, low: 0.8, high: 0.99, optimum: 0 }, []);
    text.textContent = `${size(bytes)} of ${pool.bytes ? `${size(pool.bytes)}, ${Math.round((100 * bytes) / pool.bytes)}%` : "an unknown size"}`;
  }
}
