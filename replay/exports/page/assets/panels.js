// The state in words: its totals, its open faults and who holds what.
const totalAt = (name, stop) => sum(counters.filter((each) => each.name === name), (each) => each.levels[stop]);
const isEverAboveZero = {
  ...Object.fromEntries(counters.filter(({ levels }) => levels.some(Boolean)).map(({ name }) => [name, true])),
  gpus: gpuMilliHeld.some(Boolean),
  faults: true,
};

function showTotals() {
  const { stop } = state;
  const totals = {
    gpus: `${counted(gpuMilliHeld[stop] / 1000, "GPU")} held`,
    allocations: counted(totalAt("allocations", stop), "allocation"),
    queued: `${number(totalAt("queued", stop))} queued`,
    faults: counted(state.faults.length, "open fault"),
    kv: counted(totalAt("kv", stop), "KV block"),
    events: `after ${counted(totalAt("events", stop), "event")}`,
  };
  fill(byId("totals"), Object.entries(totals).filter(([name]) => isEverAboveZero[name])
    .map(([name, text]) => el("span", { "data-total": name }, text)));
}

const ownersOf = (job) => [job.name !== job.id && job.name, job.user, job.tenant].filter(Boolean).join(", ");
const levelInWords = (level, words = LEVELS.get(level).meaning) => el("span", { class: "level", "data-level": level }, words);
const severityOf = (fault) => el("span", { class: `severity ${fault.severity}` }, fault.severity);
const isMended = (fault) => fault.mended <= state.stop;

// "held by 4411" or "perhaps held by 4430, 4431", for a resource at this stop.
function holdersLine(key, resource) {
  const relations = [...Map.groupBy(state.holdersOf(resource), (holder) => holder.relation)];
  const phrases = relations.map(([relation, its]) =>
    [/^(on|under) /.test(relation) ? `${relation}: ` : `${relation} `, inlineList(`${key}:${relation}`, its.map(({ job }) => job).sort(byLabel), (job) => pickLink(job))]);
  return el("div", { class: "small users" }, phrases.length ? joined(phrases, "; ") : muted("no job holds it"));
}

function faultItem(fault) {
  const raised = fault.from ? stopLink(fault.from, fault.from_event, moment(fault.from_time)) : muted(`since ${moment(fault.from_time)}`);
  return el("li", {}, severityOf(fault), " ", fault.resource && pickLink(fault.resource),
    el("div", { class: "small muted" }, pickLink(fault.named, fault.summary || fault.name), " ", raised),
    isMended(fault) ? muted("Never cleared, but evidently mended.")
      : fault.job ? el("div", { class: "small users" }, "about ", pickLink(fault.job))
        : fault.resource && holdersLine(`fault:${fault.name}`, fault.resource));
}

function showFaults() {
  const isCause = ({ resource }) => resource.name === view.incident?.cause?.resource;
  const inferred = state.conditions.filter((each) => each.is_inferred && each.resource === each.origin).sort((a, b) => isCause(b) - isCause(a));
  // What a detector inferred goes above the reported faults only if it is the incident's cause.
  byId("inferred").classList.toggle("lesser", !inferred.some(isCause));
  fill(byId("inferred"), listItems("inferred", inferred, ({ resource, summary }) => el("li", {},
    el("span", { class: "severity degraded" }, "inferred"), " ", pickLink(resource), el("div", { class: "small muted" }, summary),
    holdersLine(`inferred:${resource.name}`, resource)), { first: 2 }));
  const rank = (fault) => isMended(fault) * SEVERITIES.length + SEVERITIES.indexOf(fault.severity);
  const worst = state.faults.toReversed().sort((a, b) => rank(a) - rank(b));
  fill(byId("faults"), listItems("faults", worst, faultItem, { first: isNarrow() ? 2 : 4, empty: inferred.length ? "None was reported." : "None." }));
}

// The worst that is wrong with what a job claims, and where. A drain does a running job no harm.
function troubleOf(held) {
  const troubled = [...new Set(held.map((claim) => claim.resource))].filter((each) => ![undefined, "out of service"].includes(state.levelOf(each)));
  const level = LEVEL_ORDER.find((each) => troubled.some((resource) => state.levelOf(resource) === each));
  return { level, places: troubled.filter((each) => state.levelOf(each) === level) };
}

function holderItem({ job, claims: held, relation, trouble }) {
  const isOwnWord = relation && relation !== "held by";
  return el("li", { class: "holder" }, badgeOf(job),
    el("div", {}, pickLink(job), " ", muted(ownersOf(job)), isOwnWord && el("div", { class: "small relation" }, RELATION_NOTES[relation] ?? relation),
      trouble?.level && el("div", { class: "small" }, levelInWords(trouble.level, trouble.level.replace("part failed", "failed part")), ": ", inlineList(`trouble:${job.id}`, trouble.places, (each) => pickLink(each), 2))),
    el("span", { class: "amount" }, amountOf(held)));
}

const RELATION_NOTES = {
  "perhaps held by": "may hold it: the job names only a count of the host's GPUs",
  "needed by": "needs it",
  affects: "uses it, and may run on without it",
  "under it": "on hosts under it",
};

function byAmount(holders) {
  for (const holder of holders) {
    Object.assign(holder, { milli: sum(holder.claims, (claim) => claim.gpu_milli), bytes: sum(holder.claims, (claim) => claim.bytes) });
  }
  return holders.sort((a, b) => gravity(a.trouble?.level) - gravity(b.trouble?.level) || b.milli - a.milli || b.bytes - a.bytes || byLabel(a.job, b.job));
}

function showPanels() {
  showTotals();
  showFaults();
  const holders = [...Map.groupBy(state.claims, (claim) => claim.job)].map(([job, held]) => ({ job, claims: held, trouble: troubleOf(held) }));
  fill(byId("holders"), listItems("holders", byAmount(holders), holderItem, { empty: "Nothing is held." }));
}
