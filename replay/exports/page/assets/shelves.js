// Draws what is no host and no part of one: switches, PDUs, pools and the like, a shelf for each kind.
const SHELF_FIRST = 24;
const isPool = (resource) => ["pool", "storage"].includes(resource.kind);
const shelves = [...Map.groupBy(resources.filter((each) => !each.is_host && !each.whole).sort(byLabel), (each) => nounOf(each.kind))]
  .sort(([a, [ofA]], [b, [ofB]]) => isPool(ofA) - isPool(ofB) || byName(a, b))
  // A rack heads its hosts already.
  .filter(([noun, its]) => noun !== "rack" || !its.every((rack) => hosts.some((host) => host.group === rack)));

function fillOfPool(pool) {
  const [bytes, capacity] = [sum(state.claimsOn(pool), (claim) => claim.bytes), capacityAt(pool, state.stop)];
  const text = capacity ? `${size(bytes)} of ${size(capacity)}, ${Math.round((100 * bytes) / capacity)}%` : `${size(bytes)} of an unknown size`;
  return [capacity ? el("meter", { value: bytes / capacity, low: 0.8, high: 0.99, optimum: 0 }) : el("br"), el("span", { class: "fill" }, text)];
}

function chipOf(resource) {
  const level = state.levelOf(resource);
  return el("button", {
    class: classes("chip", !exists(resource, state.stop) && "absent", view.picked === resource && "picked"),
    title: titleOf(resource, state.claimsOn(resource)), "data-level": level, "data-key": keyOf(resource),
    onclick: () => pick(resource),
  }, level && el("span", { class: "sign" }, `${LEVELS.get(level).sign} `), resource.label, isPool(resource) && fillOfPool(resource));
}

function showShelves() {
  fill(byId("shelves"), shelves.map(([noun, its]) => {
    // A link is in the page for its faults, and is no news while it works.
    const shown = noun === "link" ? its.filter((link) => state.levelOf(link) || state.claimsOn(link).length) : its;
    // On a shelf that is cut short, trouble comes first.
    const ordered = shown.length > SHELF_FIRST ? shown.toSorted((a, b) => gravity(state.levelOf(a)) - gravity(state.levelOf(b))) : shown;
    return shown.length > 0 && el("ul", { class: "shelf" }, el("li", { class: "muted" }, counted(shown.length, noun)),
      listItems(`shelf:${noun}`, ordered, (each) => el("li", {}, chipOf(each)), { first: SHELF_FIRST }));
  }));
}
