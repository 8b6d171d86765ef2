// Finds the rows that concern something, or that hold at a stop. What they say was decided by the library.
const holds = (span, stop) => span.from <= stop && stop < span.to;

// Gives a function that lists the rows with some value in a column.
function indexed(rows, column) {
  let groups;
  return (value) => (groups ??= Map.groupBy(rows, (row) => row[column])).get(value) ?? [];
}

const pickable = { resource: indexed(resources, "id"), job: indexed(jobs, "id"), fault: indexed(faultsByName, "id") };
const named = (sort, id) => (Object.hasOwn(pickable, sort) ? pickable[sort](id)[0] : undefined);
const byLabel = (a, b) => byName(a.label, b.label);

const [claimsOn, faultsOn, conditionsOf, usersOf, placesOf, eventsAbout, capacitiesOf, membersOf] =
  [claims, faults, conditions, users, places, events, capacities, members].map((rows) => indexed(rows, "resource"));
const [claimsOfJob, grantsOfJob, eventsOfJob, faultsOfJob, usesOfJob] =
  [claims, grants, events, faults, users].map((rows) => indexed(rows, "job"));
const [placesIn, lastPartsOf] = [places, resources].map((rows) => indexed(rows, "whole"));
const sharedBy = indexed(members, "member");
const eventsAt = indexed(events, "stop");

const partsEver = (whole) => [...new Set([...lastPartsOf(whole), ...placesIn(whole).map((place) => place.resource)])];
const exists = (resource, stop) => placesOf(resource).some((place) => holds(place, stop));
// A part that was retired keeps its claims and faults, and its last place.
const wholeAt = (part, stop) => (placesOf(part).findLast((place) => place.from <= stop) ?? placesOf(part)[0] ?? part).whole;
const capacityAt = (pool, stop) => capacitiesOf(pool).find((span) => holds(span, stop))?.bytes;

// The worst comes first.
const LEVELS = new Map([
  ["failed", { sign: "✕", meaning: "failed" }],
  ["cut off", { sign: "⊘", meaning: "cut off from the fabric" }],
  ["part failed", { sign: "✕", meaning: "has a failed part" }],
  ["degraded", { sign: "!", meaning: "degraded" }],
  ["out of service", { sign: "–", meaning: "out of service" }],
]);
const LEVEL_ORDER = [...LEVELS.keys()];
const SEVERITIES = ["fatal", "degraded", "app", "info"];
const gravity = (level) => (level ? LEVEL_ORDER.indexOf(level) : LEVEL_ORDER.length);

class StateAt {
  constructor(stop) {
    const holding = (rows) => rows.filter((span) => holds(span, stop));
    this.stop = stop;
    this.claims = holding(claims);
    this.faults = holding(faults);
    this.conditions = holding(conditions).sort((a, b) => gravity(a.level) - gravity(b.level));
    this.claimsOn = indexed(this.claims, "resource");
    this.claimsOfJob = indexed(this.claims, "job");
    this.conditionsOf = indexed(this.conditions, "resource");
  }

  levelOf(resource) {
    return this.conditionsOf(resource)[0]?.level;
  }

  partsOf(whole) {
    return partsEver(whole).filter((part) => wholeAt(part, this.stop) === whole);
  }

  claimsWithin(whole) {
    return [whole, ...this.partsOf(whole)].flatMap((each) => this.claimsOn(each));
  }

  // Each job that holds a resource or relies on it, with its `relation` in words and its `claims` there.
  holdersOf(resource) {
    const found = new Map();
    const add = (job, relation, its = []) => found.has(job) || found.set(job, { job, relation, claims: its });
    const addAll = (all, relation) => Map.groupBy(all, (claim) => claim.job).forEach((its, job) => add(job, relation, its));
    addAll(this.claimsWithin(resource), "held by");
    const words = { sure: resource.is_gpu ? "held by" : "needed by", maybe: "perhaps held by", partial: "affects" };
    for (const use of usersOf(resource)) if (holds(use, this.stop)) add(use.job, words[use.reliance]);
    addAll(membersOf(resource).flatMap(({ member }) => this.claimsWithin(member)), "under it");
    const whole = wholeAt(resource, this.stop);
    if (whole && !found.size) addAll(this.claimsOn(whole), `on ${whole.label}`);
    return [...found.values()];
  }
}

// A total at every stop, from how it changes at some.
function accumulate(changes) {
  const levels = new Float64Array(lastStop + 2);
  for (const [stop, change] of changes) levels[stop] += change;
  for (let stop = 1; stop <= lastStop; stop++) levels[stop] += levels[stop - 1];
  return levels.subarray(0, lastStop + 1);
}

const levelsOf = (spans, amount) => accumulate(spans.flatMap((span) => [[span.from, amount(span)], [span.to, -amount(span)]]));
const counters = data.counters.map(({ name, key, stops, changes }) =>
  ({ name, key, levels: accumulate(stops.map((stop, index) => [stop, changes[index]])) }));
const gpuMilliHeld = levelsOf(grants, (grant) => grant.gpu_milli);
