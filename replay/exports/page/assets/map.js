// Draws the hosts, in groups that fold. A host has a cell for each GPU, or else a bar that its jobs share.
const MAP = { denseFrom: 300, groupMax: 256, unfoldedMax: 640, unfoldedMaxWhenNarrow: 64, acrossMax: 8, scrollsFrom: 25 };
const hosts = resources.filter((resource) => resource.is_host).sort(byLabel);
const isDense = sum(hosts, (host) => Math.max(host.gpu_milli / 1000, 1)) >= MAP.denseFrom;
const groupOfHost = new Map();
const groups = [];
let groupToReveal = null;

const gpusOf = (host) => (host.has_cells ? partsEver(host).filter((part) => part.is_gpu).sort(byLabel) : []);

function addGroup(shared, its, isOneOfSeveral) {
  const group = { shared, hosts: its, isUnfolded: false, tiles: null };
  const range = isOneOfSeveral ? `${its[0].label} and the next ${number(its.length - 1)}` : null;
  group.title = shared?.label ?? range ?? counted(its.length, "host");
  group.range = shared && range;
  group.fold = el("button", { class: "fold", "aria-label": `Hosts of ${group.title}`, onclick: () => {
    group.isUnfolded = !group.isUnfolded;
    showMap();
  } });
  group.name = el("span");
  group.totals = el("span", { class: "group-totals small muted" });
  group.body = el("div", { class: "hosts" });
  groups.push(group);
  for (const host of its) groupOfHost.set(host, group);
  byId("map").append(el("div", { class: "group" }, el("div", { class: "group-head" }, group.fold, group.name), group.totals, group.body));
}

function buildMap() {
  const grouped = [...Map.groupBy(hosts, (host) => host.group)].sort(([a], [b]) => !a - !b || byLabel(a, b));
  for (const [shared, its] of grouped) {
    for (let first = 0; first < its.length; first += MAP.groupMax) {
      addGroup(shared, its.slice(first, first + MAP.groupMax), its.length > MAP.groupMax);
    }
  }
  const fitsWhole = hosts.length <= (isNarrow() ? MAP.unfoldedMaxWhenNarrow : MAP.unfoldedMax);
  for (const group of groups) group.isUnfolded = fitsWhole;
  // Tiles are as wide as the names need. One that is far longer than the rest wraps.
  const widthOf = (names, share, most) => Math.min(names.map((name) => name.length).sort((a, b) => a - b)[Math.floor(share * (names.length - 1))] ?? 0, most);
  const cellsAcross = Math.min(hosts.reduce((most, host) => Math.max(most, host.gpu_milli / 1000), 1), MAP.acrossMax);
  const tile = Math.max(6.8 * widthOf(hosts.map((host) => host.label), 0.9, 22) + 12, cellsAcross * (isDense ? 6.5 : 25));
  const head = Math.max(7.5 * widthOf(groups.map((group) => group.title), 0.9, 18) + 44, 80);
  setAttributes(byId("cluster"), { "--tile": `${tile}px`, "--head": `${head}px` });
  byId("map").classList.toggle("dense", isDense);
  if (groups.length >= MAP.scrollsFrom) {
    byId("map").classList.add("long");
    byId("map").before(muted(`The map scrolls. It has ${counted(hosts.length, "host")} in ${counted(groups.length, "group")}.`));
  }
  if (!hosts.length) byId("map").append(muted("No host is declared, claimed or faulty."));
  buildKey();
}

function buildKey() {
  const entry = (attributes, sign, meaning) =>
    el("span", {}, el("span", { "--hue": HUES[0], ...attributes, class: classes("swatch", attributes.class) }, sign), meaning);
  const levels = new Set(conditions.map((condition) => condition.level));
  const hasCells = hosts.some((host) => host.has_cells);
  fill(byId("key"),
    entry({}, "", "free"),
    entry({ class: "held" }, "A", "held by job A"),
    hasCells && [entry({ class: "held part" }, "A", "partly held"), entry({ class: "held" }, "+", "shared")],
    [...LEVELS].filter(([level]) => levels.has(level)).map(([level, { sign, meaning }]) => entry({ "data-level": level }, sign, meaning)),
    places.some((place) => place.from > 0 || place.to <= lastStop) && entry({ class: "absent" }, "", "not there now"),
    data.incidents.length > 0 && entry({ class: "of-incident" }, "host", "in this incident"),
    hosts.some((host) => !host.has_cells && host.gpu_milli > 1000) && el("span", {}, "A bar shows how many GPUs each job has, not which."));
}

// Opens the groups of some hosts, as far as that leaves the map quick to draw.
function unfoldAround(some) {
  const wanted = [...new Set(some.map((host) => groupOfHost.get(host)))].filter(Boolean);
  let room = MAP.unfoldedMax;
  for (const group of wanted) if ((room -= group.hosts.length) >= 0) group.isUnfolded = true;
  groupToReveal = wanted[0];
}

// A long map scrolls by itself. The page does not move.
function revealGroup() {
  if (!groupToReveal) return;
  const [frame, box] = [byId("map"), groupToReveal.body].map((node) => node.getBoundingClientRect());
  if (box.bottom < frame.top || box.top > frame.bottom - 30) byId("map").scrollTop += box.top - frame.top - 40;
  groupToReveal = null;
}

function tileOf(host) {
  const node = el("div", { "data-host": host.name, onclick: () => pick(host) });
  return { host, node, gpus: gpusOf(host), look: null };
}

const holdersInWords = (held) => [...new Set(held.map((claim) => claim.job.id))].join(", ");
const troublesInWords = (resource) => state.conditionsOf(resource).slice(0, 4)
  .map(({ level, origin, summary }) => `${LEVELS.get(level).meaning}: ${origin && origin !== resource ? `${origin.label}, ` : ""}${summary}`);
const titleOf = (resource, held) => [resource.label, held.length && `held by ${holdersInWords(held)}`, ...troublesInWords(resource)].filter(Boolean).join("\n");

// All that decides how a cell looks, as plain values, so that an unchanged tile is left alone.
function cellLook(gpu, host) {
  const isHere = wholeAt(gpu, state.stop) === host;
  const held = isHere ? state.claimsOn(gpu) : [];
  const [job, ...others] = new Set(held.map((claim) => claim.job));
  const milli = sum(held, (claim) => claim.gpu_milli);
  const level = isHere ? state.levelOf(gpu) : null;
  const letter = others.length ? "+" : job?.letter ?? "";
  const sign = LEVELS.get(level)?.sign ?? "";
  return {
    class: classes("cell", job && "held", milli > 0 && milli < 1000 && "part", !(isHere && exists(gpu, state.stop)) && "absent", view.picked === gpu && "picked"),
    level, hue: job?.hue ?? 0, title: titleOf(gpu, held), text: !isDense ? sign + letter : sign || (host.gpu_milli > 4000 ? "" : letter),
  };
}

function sharesLook(host, held) {
  const shares = [...Map.groupBy(held, (claim) => claim.job)].map(([job, its]) => ({ job, milli: sum(its, (claim) => claim.gpu_milli) }));
  const heldMilli = sum(shares, (share) => share.milli);
  // Jobs with no GPUs are drawn only where they would otherwise leave the host looking idle.
  return shares.filter((share) => share.milli || !heldMilli).map(({ job, milli }) => {
    const width = milli ? milli / Math.max(host.gpu_milli, heldMilli) : 1 / shares.length;
    const hasRoom = width >= (isDense ? 0.2 : 0.1);
    return { job: job.id, milli, hue: job.hue, text: hasRoom ? job.letter : "", width: `${100 * width}%`, isPart: !milli && host.gpu_milli > 0 };
  });
}

function showTile(tile, ofIncident, highlighted) {
  const { host, node, gpus } = tile;
  const held = state.claimsWithin(host);
  const isPicked = highlighted.has(host) || held.some((claim) => claim.job === view.picked);
  const look = {
    class: classes("host", !exists(host, state.stop) && "absent", ofIncident.has(host.name) && "of-incident", isPicked && "picked"),
    level: state.levelOf(host), title: titleOf(host, held),
    cells: gpus.map((gpu) => cellLook(gpu, host)), shares: gpus.length ? [] : sharesLook(host, held),
  };
  if (tile.look === (tile.look = JSON.stringify(look))) return;
  const cell = ({ level, hue, text, title, class: kinds }, index) => el("button", {
    class: kinds, title, "aria-label": title, "data-level": level, "--hue": hue, "data-key": keyOf(gpus[index]),
    // In a large cluster the keyboard reaches a GPU through its host.
    tabindex: isDense ? -1 : null,
    onclick: (click) => {
      click.stopPropagation();
      pick(gpus[index]);
    },
  }, text);
  const share = ({ job, milli, hue, text, width, isPart }) =>
    el("span", { class: classes("share held", isPart && "part"), "data-job": job, "data-milli": milli, "--hue": hue, "--width": width }, text);
  const unnamed = Math.min(Math.max(Math.ceil(host.gpu_milli / 1000) - gpus.length, 0), 64);
  fill(setAttributes(node, { class: look.class, title: look.title, "data-level": look.level }),
    el("button", { class: "name", "data-key": keyOf(host), "aria-label": look.title },
      el("span", { class: "label" }, host.label), el("span", { class: "sign" }, LEVELS.get(look.level)?.sign)),
    gpus.length
      ? el("div", { class: "cells", "--across": Math.min(gpus.length + unnamed, MAP.acrossMax) },
        look.cells.map(cell), Array.from({ length: unnamed }, () => el("span", { class: "cell" })))
      : el("div", { class: "bar" }, look.shares.map(share)));
}

function groupTotals(group) {
  const levels = Map.groupBy(group.hosts.filter((host) => state.levelOf(host)), (host) => state.levelOf(host));
  const troubles = LEVEL_ORDER.filter((level) => levels.has(level)).map((level) =>
    el("span", { class: "level", "data-level": level }, `${number(levels.get(level).length)} ${level === "part failed" ? "with a failed part" : level}`));
  return joined([group.range, counted(group.hosts.length, "host"), ...troubles], " · ");
}

function showMap() {
  const ofIncident = new Set(view.incident?.hosts);
  const resource = view.picked?.spans?.[0].resource ?? view.picked;
  const highlighted = new Set([resource, resource?.whole, ...membersOf(resource).map(({ member }) => member)]);
  for (const group of groups) {
    setAttributes(fill(group.fold, group.isUnfolded ? "▾" : "▸"), { "aria-expanded": String(group.isUnfolded) });
    fill(group.name, group.shared ? chipOf(group.shared) : muted(group.title));
    group.totals.hidden = group.isUnfolded;
    group.body.hidden = !group.isUnfolded;
    if (!group.isUnfolded) {
      fill(group.totals, groupTotals(group));
      continue;
    }
    if (!group.tiles) fill(group.body, (group.tiles = group.hosts.map(tileOf)).map((tile) => tile.node));
    for (const tile of group.tiles) showTile(tile, ofIncident, highlighted);
  }
  revealGroup();
}
