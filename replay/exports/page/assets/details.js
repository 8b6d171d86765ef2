// The card of whatever is picked: what it is, how it stands, who holds it, and its history.
function detailList(id, title, rows, render, options = {}) {
  return (rows.length > 0 || options.empty != null)
    && [el("h3", {}, title), el("ul", { id }, listItems(`${id}:${keyOf(view.picked)}`, rows, render, { first: 5, ...options }))];
}

const conditionItem = ({ resource, level, origin, summary, is_inferred, from, from_event }) => el("li", {},
  resource !== view.picked && [pickLink(resource), " "], levelInWords(level), is_inferred && muted(" (inferred)"),
  origin && origin !== resource && [": ", pickLink(origin)],
  el("div", { class: "small muted" }, `${summary} `, from > 0 && stopLink(from, from_event, "show")));

const holdersSection = (resource) =>
  detailList("its-holders", "Holders", byAmount(state.holdersOf(resource)), holderItem, { empty: "No job holds it." });

function partItem(part) {
  const [level, held] = [state.levelOf(part), state.claimsOn(part)];
  return el("li", {}, pickLink(part), " ", muted(nounOf(part.kind), !exists(part, state.stop) && ", not there now"), " ",
    level && levelInWords(level), held.length > 0 && muted(` held by ${holdersInWords(held)}`));
}

function incidentsSection(isConcerned) {
  const item = (incident) => el("li", {},
    el("button", { class: "link", "data-key": `incident:${incident.id}`, onclick: () => openIncident(incident) }, moment(incident.cause.time)),
    ` ${incident.cause.place ?? ""}: ${incident.cause.summary}`);
  return detailList("its-incidents", "Incidents", incidentsInOrder.filter((each) => each.cause && isConcerned(each)), item, { first: 3 });
}

function resourceDetails(resource) {
  const whole = wholeAt(resource, state.stop);
  const gpus = resource.is_host && resource.kind !== "gpu" && resource.gpu_milli > 0 && counted(resource.gpu_milli / 1000, "GPU");
  const otherNames = [resource.label !== resource.name && resource.name, ...(resource.aliases ?? [])].filter(Boolean);
  const above = sharedBy(resource).map((row) => row.resource);
  const parts = [...state.partsOf(resource), ...membersOf(resource).map((row) => row.member)]
    .sort((a, b) => gravity(state.levelOf(a)) - gravity(state.levelOf(b)) || (b.kind === "gpu") - (a.kind === "gpu") || byLabel(a, b));
  const facts = [
    resource.is_host && resource.kind !== "gpu" ? "host" : nounOf(resource.kind),
    gpus && (resource.is_size_declared ? gpus : `taken to have ${gpus}`),
    whole && ["in ", pickLink(whole)],
    above.length > 0 && ["under ", inlineList(`above:${resource.name}`, above, (each) => pickLink(each))],
    otherNames.length > 0 && `also ${otherNames.join(", ")}`,
    !exists(resource, state.stop) && "not there now",
  ];
  return [
    el("div", { class: "small muted" }, joined(facts, " · ")),
    isPool(resource) && el("div", { class: "small" }, fillOfPool(resource).at(-1)),
    detailList("its-conditions", "Now", state.conditionsOf(resource), conditionItem, { first: 3, empty: "No fault is known to harm it." }),
    holdersSection(resource),
    historySections(resource),
    detailList("its-parts", membersOf(resource).length ? "Under it" : "Parts", parts, partItem, { first: 8 }),
    incidentsSection(({ hosts: names, cause }) => cause.resource === resource.name || names.includes(resource.name)),
    commandLine(command(["history"], resource.name)),
    commandLine(command(["impact", "--at", positionOf(state.stop)], resource.name)),
  ];
}

function jobDetails(job) {
  const held = state.claimsOfJob(job);
  const byPlace = [...Map.groupBy(held, ({ resource }) => resource && (wholeAt(resource, state.stop) ?? resource))];
  const placeItem = ([place, its]) =>
    el("li", { class: "holder" }, place ? pickLink(place) : muted("no known place"), el("span", { class: "amount" }, amountOf(its)));
  const claimed = new Set(held.map((claim) => claim.resource));
  return [
    el("div", { class: "small muted" }, joined(["job", ownersOf(job), held.length > 0 && `holds ${amountOf(held) || "claims"}`], " · ")),
    detailList("its-conditions", "Now", state.conditions.filter((each) => claimed.has(each.resource)), conditionItem, { first: 3 }),
    detailList("its-places", "Holds", byPlace, placeItem, { first: 3, empty: "Nothing at this point." }),
    historySections(job),
    incidentsSection(({ impact, losses }) => [...(impact?.jobs ?? []), ...losses].some((each) => each.job === job.id)),
    commandLine(command(["why"], job.id)),
    commandLine(command(["history"], job.id)),
  ];
}

function faultDetails(fault) {
  const span = fault.spans.findLast((each) => each.from <= state.stop) ?? fault.spans[0];
  const standing = !holds(span, state.stop) ? (span.from > state.stop ? "not raised yet" : "cleared")
    : isMended(span) ? "never cleared, but evidently mended" : "open";
  const isOfIt = (each) => each.origin === span.resource && !each.is_inferred && each.from <= span.from && each.resource !== span.resource;
  return [
    el("div", { class: "small muted" }, joined([[severityOf(span), " fault"], span.resource && ["on ", pickLink(span.resource)], standing, span.job && ["about ", pickLink(span.job)]], " · ")),
    span.resource && holdersSection(span.resource),
    standing === "open" && detailList("its-conditions", "Reaches", state.conditions.filter(isOfIt), conditionItem, { first: 3 }),
    historySections(fault),
    commandLine(command(["impact", "--at", positionOf(Math.max(state.stop, span.from))], fault.id)),
  ];
}

function showDetails() {
  const [thing, card] = [view.picked, byId("details")];
  card.hidden = !thing;
  if (!thing) return fill(card);
  const scrolled = card.scrollTop;
  fill(card,
    el("h2", {}, el("span", { id: "picked" }, thing.label), el("button", { "data-key": "close", onclick: () => pick(null) }, "Close")),
    { resource: resourceDetails, job: jobDetails, fault: faultDetails }[thing.sort](thing));
  card.scrollTop = scrolled;
}
