// The window's incidents, the summary and timeline of the open one, and the findings.
const incidentsInOrder = data.incidents.toSorted((a, b) => Number(BigInt(a.clock) - BigInt(b.clock)));
const gpuHours = (hours) => `${number(hours, hours < 10 ? 2 : 1)} GPU-hours`;
const incidentCommand = ({ id }) => command(["incident", "--format", "markdown", ...(id ? ["--around", id] : [])]);
const openedDetails = new Set();

// The incident to show with a moment that was typed: the open one if it reaches there, else the last to have begun that does.
function incidentAround(stop) {
  const reaches = (incident) => incident.onset && incident.timeline.length > 0
    && stopOfMention(incident.cause.event) <= stop && stop <= stopOfMention(incident.timeline.at(-1).event);
  return [view.incident, ...incidentsInOrder.toReversed()].find((each) => each && reaches(each)) ?? view.incident;
}

function moveAmongIncidents(direction) {
  const next = incidentsInOrder[incidentsInOrder.indexOf(view.incident) + direction];
  if (next) openIncident(next);
}

function incidentRow(incident) {
  const { cause, impact, gpu_hours_lost } = incident;
  const [job, ...others] = (impact?.jobs ?? incident.losses).map((each) => each.job);
  return el("li", { "aria-current": incident === view.incident && "true" },
    el("button", { class: "incident", title: cause?.summary, "data-key": `incident:${incident.id}`, onclick: () => openIncident(incident) },
      el("span", { class: "muted" }, cause && moment(cause.time)),
      el("strong", { class: "where" }, cause?.place ?? "No known place"),
      el("span", { class: "what" }, cause?.summary ?? "No cause is on record"),
      el("span", { class: "whom muted" }, job == null ? "no job" : [job, others.length > 0 && ` and ${counted(others.length, "other")}`]),
      el("span", {}, gpu_hours_lost == null ? "" : gpuHours(gpu_hours_lost))));
}

function showIncidents() {
  const total = data.incidents.length + data.incidents_left_out;
  const place = incidentsInOrder.indexOf(view.incident);
  byId("incidents-card").hidden = byId("incident-steps").hidden = total < 2;
  byId("earlier").disabled = place <= 0;
  byId("later").disabled = place === incidentsInOrder.length - 1;
  fill(byId("incident-number"), `${number(place + 1)} of ${number(incidentsInOrder.length)}`);
  fill(byId("incidents-title"), `${counted(total, "incident")}, costliest first`);
  fill(byId("incidents-totals"), joined([
    data.failed_attempts > 0 && `${gpuHours(data.gpu_hours_lost)} lost in ${counted(data.failed_attempts, "failed attempt")}`,
    data.unexplained_attempts > 0 && `${number(data.unexplained_attempts)} with no cause on record`,
  ], ", "));
  fill(byId("incidents"), listItems("incidents", data.incidents, incidentRow,
    { first: isNarrow() ? 2 : 4, total, pinned: view.incident, rest: command(["incidents", "--limit", "0"]) }));
}

const card = (id, label, ...content) => el("div", { id }, el("dt", {}, label), el("dd", {}, content));

// It stays open while the slider moves.
const unfolding = (key, title, ...content) => el("details", {
  class: "small muted",
  open: openedDetails.has(key) && "",
  ontoggle: ({ target }) => (target.open ? openedDetails.add(key) : openedDetails.delete(key)),
}, el("summary", { "data-key": key }, title), content);

function causeCard(incident) {
  const { cause, rivals, rivals_total, onset } = incident;
  const placeOf = (each) => (each.resource == null ? "No resource" : nameLink("resource", each.resource, each.place));
  const rival = (each) => el("li", {}, placeOf(each), `: ${each.summary} `, mentionLink(each.event, "show"));
  return card("cause", `First cause (${cause.evidence})`, el("strong", {}, placeOf(cause)),
    el("div", { class: "small" }, muted(`${cause.summary} `), mentionLink(onset, "show")),
    rivals_total > 0 && unfolding("rivals", counted(rivals_total, "other possible cause"),
      el("ul", {}, listItems("rivals", rivals, rival, { total: rivals_total, rest: incidentCommand(incident) }))));
}

function blastCard({ impact }) {
  const victim = ({ job, fate }) => el("li", {}, el("strong", {}, nameLink("job", job)), " ",
    muted(joined([fate, named("job", job) && ownersOf(named("job", job))], " · ")));
  const kinds = Object.entries(impact.kinds).map(([kind, count]) => counted(count, nounOf(kind))).join(", ");
  return card("blast", "Blast radius",
    impact.jobs.length ? el("ul", {}, listItems("victims", impact.jobs, victim, { first: 2 })) : el("strong", {}, "No job"),
    kinds && unfolding("lost", kinds, impact.resources),
    impact.kv_blocks_lost > 0 && muted(`${counted(impact.kv_blocks_lost, "KV block")}, of which ${number(impact.kv_blocks_surviving)} survive`));
}

function lostCard({ gpu_hours_lost, gpu_hours_basis, losses }) {
  const item = ({ job, gpu_hours }) => el("li", {}, nameLink("job", job), `: ${gpu_hours == null ? "unknown" : gpuHours(gpu_hours)}`);
  return card("lost", "Lost", el("strong", {}, gpuHours(gpu_hours_lost)),
    losses.length > 1 && unfolding("losses", "by job", el("ul", {}, listItems("losses", losses, item))),
    unfolding("basis", gpu_hours_basis.length > 1 ? `with ${counted(gpu_hours_basis.length - 1, "assumption")}` : "by recorded times", gpu_hours_basis.join("; ")));
}

function savesCard(saved) {
  const item = ({ job, last_safe_save, unsafe_saves, steps_since }) => el("li", {},
    el("strong", {}, last_safe_save ?? "None"), muted(" of ", nameLink("job", job)),
    el("div", { class: "small" }, muted(unsafe_saves.length > 0 && `Not safe: ${unsafe_saves.join(", ")}. `, steps_since != null && `${counted(steps_since, "step")} since.`)));
  return card("saves", "Last safe save", el("ul", {}, listItems("saves", saved, item, { first: 1 })));
}

function showSummary(incident) {
  const saved = incident?.losses.filter((loss) => loss.last_safe_save || loss.unsafe_saves.length) ?? [];
  const verdict = data.complete ? "Complete" : el("span", { class: "alarm" }, "Incomplete");
  const lacks = data.coverage.join(". ") || (data.complete ? "No event is known to be missing." : "");
  fill(byId("summary"),
    incident?.cause && causeCard(incident), incident?.impact && blastCard(incident),
    incident?.gpu_hours_lost != null && lostCard(incident), saved.length > 0 && savesCard(saved),
    card("coverage", "Coverage", el("strong", {}, verdict), el("div", { class: "small muted" }, lacks),
      data.notes.length > 0 && unfolding("notes", counted(data.notes.length, "note"), el("ul", {}, data.notes.map((note) => el("li", {}, note))))));
}

function showTimeline(incident) {
  // A line has room for only a few of a grant's hosts.
  const jobLink = (job) => job && [" ", muted(pickLink(job, "job's details"))];
  const line = ({ event, time, resource, place, summary, repeats }) =>
    el("li", { class: stopOfMention(event) > view.stop && "later", "aria-current": event.row != null && event.row === view.event?.row && "true" },
      mentionLink(event, time == null ? null : moment(time)),
      el("span", {}, resource != null && [nameLink("resource", resource, place), ": "], summary, repeats > 1 && muted(` and ${number(repeats - 1)} like it`),
        jobLink(events[event.row]?.grant?.job)));
  byId("timeline-card").hidden = !incident;
  fill(byId("timeline"), incident
    && listItems("timeline", incident.timeline, line, { first: 10, empty: "It has no events of its own.", total: incident.timeline_total, rest: incidentCommand(incident) }));
}

function showFindings() {
  const item = ({ kind, subject, evidence, message, events: proofs }) => el("li", {},
    el("strong", {}, kind), " ", nameLink(named("resource", subject) ? "resource" : "job", subject), " ", muted(evidence),
    el("div", { class: "small muted" }, message), el("div", {}, joined(proofs.map((proof) => mentionLink(proof)), " ")));
  fill(byId("findings"), listItems("findings", data.findings, item,
    { first: 3, empty: "None.", total: data.findings_total, rest: command(["findings", "--limit", "0"]) }));
}

function showStory() {
  const { incident } = view;
  const title = incident?.cause?.place ? `Incident at ${incident.cause.place}` : "Cluster replay";
  document.title = byId("title").textContent = title;
  const isEarlier = incident && BigInt(incident.clock) <= clocks[0];
  fill(byId("subtitle"), joined(incident ? [
    incident.cause?.time != null && moment(incident.cause.time), isEarlier && "it began before this window",
    incident.verdict && `${incident.verdict}, ${incident.is_open ? "still open" : "no longer open"} at the end of this page`, ...incident.notes,
  ] : ["No incident is on record in this window."], " · "));
  showIncidents();
  showSummary(incident);
  showTimeline(incident);
  showFindings();
}

function buildStory() {
  byId("earlier").addEventListener("click", () => moveAmongIncidents(-1));
  byId("later").addEventListener("click", () => moveAmongIncidents(1));
  fill(byId("footer"), joined([
    `Made by fabriclog at ${data.position}, digest ${data.digest}.`,
    data.from_time != null && `It runs from ${moment(data.from_time)} to ${moment(data.to_time)}.`,
    events.length < data.events_total && `The slider stops at ${number(events.length)} of ${number(data.events_total)} events. The state at each stop counts them all.`,
    !data.is_cut_by_clock && `It has only the events of ${data.position}, so the same clock may have more in a command.`,
    "Times are in UTC. They are what each source's clock said, and decide no order.",
  ], " "));
}
