// Reads the page's data into tables whose rows point at each other.
// A stop is one position of the slider. A span holds from the stop `from` up to, but not at, `to`.
async function inflated(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

const stored = byId("data");
const data = JSON.parse(stored.type === "application/json" ? stored.textContent : await inflated(stored.textContent));
const clocks = data.clocks.map(BigInt);
const lastStop = clocks.length - 1;

// `targets` has, for each column of row numbers, the table that they are rows of. "itself" is this one.
function unpack({ rows, columns }, targets = {}) {
  const table = Array.from({ length: rows }, () => ({}));
  for (const [name, { values, runs, words, is_stepped }] of Object.entries(columns)) {
    const meanings = targets[name] === "itself" ? table : targets[name] ?? words;
    let [row, value] = [0, 0];
    values.forEach((packed, index) => {
      for (let left = runs ? runs[index] : 1; left > 0; left--) {
        value = is_stepped ? value + packed : packed;
        table[row++][name] = meanings && value != null ? meanings[value] : value;
      }
    });
  }
  return table;
}

const resources = unpack(data.resources, { whole: "itself", group: "itself" });
const jobs = unpack(data.jobs);
const about = { resource: resources, whole: resources, member: resources, origin: resources, job: jobs };
const events = unpack(data.events, about);
const aboutEvents = { ...about, from_event: events, to_event: events };
const [grants, faults, conditions, users, places, members, capacities, cutOffs] =
  [data.grants, data.faults, data.conditions, data.users, data.places, data.members, data.capacities, data.cut_offs]
    .map((table) => unpack(table, aboutEvents));
const claims = unpack(data.claims, { resource: resources, grant: grants });

// What can be picked has a `sort`, an `id` that is unique within it, and a `label`.
for (const resource of resources) Object.assign(resource, { sort: "resource", id: resource.name, label: resource.label ?? resource.name });
for (const job of jobs) Object.assign(job, { sort: "job", label: job.id });
const faultsByName = [...Map.groupBy(faults, (fault) => fault.name)].map(([id, spans]) => {
  const named = { sort: "fault", id, label: spans[0].summary || id, spans };
  for (const span of spans) span.named = named;
  return named;
});
for (const claim of claims) claim.job = claim.grant.job;
for (const grant of grants) for (const event of [grant.from_event, grant.to_event]) if (event) event.grant = grant;
events.forEach((event, row) => Object.assign(event, { row, id: `${event.source}/${event.short_epoch}#${event.seq}` }));
