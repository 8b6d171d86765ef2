function summaryCards({ complete, coverage, cause, impact, losses, gpu_hours_lost, gpu_hours_basis }) {
  const card = (label, headline, ...details) => el("div", {}, el("dt", {}, label), el("dd", {}, el("strong", {}, headline), details));
  const cards = [];
  if (cause) {
    cards.push(card(`First cause (${cause.evidence})`, cause.place ?? "No resource", muted(`${cause.summary} `), eventLink(cause.events.at(-1), "show")));
  }
  if (impact) {
    const kinds = Object.entries(impact.kinds).map(([kind, count]) => `${kind} ${number(count)}`).join(", ");
    const blocks = impact.kv_blocks_lost ? `. ${counted(impact.kv_blocks_lost, "KV block")}, of which ${number(impact.kv_blocks_surviving)} survive` : "";
    const jobs = impact.jobs.length > 3 ? counted(impact.jobs.length, "job") : impact.jobs.join(", ");
    cards.push(card("Blast radius", jobs || "No job", muted(kinds + blocks)));
  }
  if (gpu_hours_lost != null) cards.push(card("Lost", `${number(gpu_hours_lost, 2)} GPU-hours`, muted(gpu_hours_basis.join("; "))));
  const saved = losses.find((loss) => loss.last_safe_save || loss.unsafe_saves.length);
  if (saved) {
    const unsafe = saved.unsafe_saves.length ? `Not safe: ${saved.unsafe_saves.join(", ")}. ` : "";
    const since = saved.steps_since == null ? "" : `${counted(saved.steps_since, "step")} since.`;
    cards.push(card(`Last safe save of ${saved.job}`, saved.last_safe_save ?? "None", muted(unsafe + since)));
  }
  const verdict = complete ? "Complete" : el("span", { class: "alarm" }, "Incomplete");
  return [...cards, card("Coverage", verdict, muted(coverage.join(". ") || "No event is known to be missing."))];
}

function buildStory() {
  const { incident, findings } = data;
  const title = incident.cause?.place ? `Incident at ${incident.cause.place}` : "Cluster replay";
  document.title = byId("title").textContent = title;
  byId("subtitle").textContent = [incident.cause?.time && moment(incident.cause.time), ...incident.notes,
    "Drag the slider, or press ← and →. With Shift they go from one fault or grant to the next."].filter(Boolean).join(" · ");
  byId("summary").append(...summaryCards(incident));
  fillList("timeline", incident.timeline.map((entry) => el("li", {},
    eventLink(entry.event, entry.time ? moment(entry.time) : undefined), el("br"),
    [entry.place, entry.summary].filter(Boolean).join(": "), entry.repeats > 1 && muted(` and ${number(entry.repeats - 1)} like it`),
  )), incident.timeline.length, "No incident is on record.");
  fillList("findings", findings.map((finding) => el("li", {},
    el("strong", {}, finding.kind), ` ${finding.subject} `, muted(finding.evidence), el("br"),
    muted(finding.message), el("br"), finding.events.map((id) => eventLink(id)),
  )), data.findings_total, "None.");
  const fatal = new Set(faults.filter((fault) => fault.severity === "fatal").map((fault) => Math.round((400 * fault.from) / Math.max(lastStop, 1))));
  byId("marks").append(...[...fatal].map((place) => el("i", { left: `${place / 4}%` })));
  byId("footer").textContent = `Made by fabriclog at ${data.position}, digest ${data.digest}. `
    + (events.length < data.events_total ? `The slider stops at ${number(events.length)} of ${number(data.events_total)} events. The state at each stop counts them all. ` : "")
    + "Times are what each source's clock said, and decide no order.";
}
