// Finds resources, jobs and faults by any of their names.
const namesOf = {
  resource: (resource) => [resource.label, resource.name, ...(resource.aliases ?? [])],
  job: (job) => [job.id, job.name, job.user, job.tenant],
  fault: (fault) => [fault.id, fault.label, ...new Set(fault.spans.map((span) => span.resource?.label))],
};
let searchable;

// Every word must occur. A whole name comes before the start of one, and that before the rest.
function search(typed) {
  const text = typed.trim().toLowerCase();
  const words = text.split(/\s+/);
  searchable ??= [...hosts, ...jobs, ...resources.filter((each) => !each.is_host), ...faultsByName].map((thing) =>
    ({ thing, names: namesOf[thing.sort](thing).filter(Boolean).map((name) => name.toLowerCase()) }));
  const rank = ({ thing, names }) => (thing.sort === "fault" && names[0] !== text ? 3
    : names.includes(text) ? 0 : names.some((name) => name.startsWith(text)) ? 1 : 2);
  const matches = searchable.filter(({ names }) => words.every((word) => names.some((name) => name.includes(word))));
  return [...Map.groupBy(matches, rank)].sort(([a], [b]) => a - b).flatMap(([, alike]) => alike.map(({ thing }) => thing));
}

function foundItem(thing) {
  const what = {
    resource: () => (thing.is_host && thing.kind !== "gpu" ? "host" : nounOf(thing.kind)),
    job: () => ["job", ownersOf(thing)].filter(Boolean).join(", "),
    fault: () => `fault on ${thing.spans[0].resource?.label}, ${moment(thing.spans[0].from_time)}`,
  }[thing.sort]();
  return el("li", {}, el("button", { class: "pick", "data-key": keyOf(thing), onclick: () => pickFound(thing) }, thing.label), " ", muted(what));
}

function showFound() {
  const typed = byId("find").value;
  const refocus = rememberFocus();
  const empty = `No resource, job or fault of this page is called “${typed.trim()}”.${data.has_aliases ? "" : " Aliases did not fit in it."}`;
  byId("found").hidden = !typed.trim();
  fill(byId("found"), typed.trim() && listItems("found", search(typed), foundItem, { empty, onResize: showFound }));
  refocus();
}

function pickFound(thing) {
  byId("find").focus();
  pick(thing);
  byId("found").hidden = true;
}

function buildSearch() {
  const [box, finder] = [byId("find"), byId("find").parentElement];
  box.addEventListener("input", () => {
    openedLengths.delete("found");
    showFound();
  });
  box.addEventListener("click", showFound);
  finder.addEventListener("keydown", (press) => {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[press.key];
    if (press.key === "Enter" && press.target === box && box.value.trim()) {
      const [best] = search(box.value);
      if (best) pickFound(best);
    } else if (direction) {
      press.preventDefault();
      if (byId("found").hidden) showFound();
      const choices = [box, ...byId("found").querySelectorAll("button")];
      choices[choices.indexOf(document.activeElement) + direction]?.focus();
    } else if (press.key === "Escape" && !byId("found").hidden) {
      press.stopPropagation();
      box.focus();
      byId("found").hidden = true;
    }
  });
  for (const type of ["pointerdown", "focusin"]) {
    document.addEventListener(type, ({ target }) => {
      if (!finder.contains(target)) byId("found").hidden = true;
    });
  }
}
