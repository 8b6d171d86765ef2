const ROWS_MAX = 40;
const SEVERITIES = ["fatal", "degraded", "app", "info"];
let jumpTo;

const shortId = (id) => id.replace(/(\/\d{4})\d{5,}(#\d+)$/, "$1…$2");
const eventLink = (id, label = shortId(id)) => rowOfEvent.has(id)
  ? el("button", { class: "link", title: id, onclick: () => jumpTo(rowOfEvent.get(id)) }, label)
  : muted(`${label} `);

const isEverAboveZero = {
  ...Object.fromEntries(counters.filter(({ levels }) => levels.some(Boolean)).map(({ name }) => [name, true])),
  gpus: gpuMilliHeld.some(Boolean),
  faults: true,
};

function showTotals({ stop, open }) {
  const totals = {
    gpus: `${counted(gpuMilliHeld[stop] / 1000, "GPU")} held`,
    allocations: counted(total("allocations", stop), "allocation"),
    queued: `${number(total("queued", stop))} queued`,
    faults: counted(open.length, "open fault"),
    kv: counted(total("kv", stop), "KV block"),
    events: `after ${counted(total("events", stop), "event")}`,
  };
  byId("totals").replaceChildren(...Object.entries(totals).map(([name, text]) =>
    el("span", { "data-total": name, hidden: isEverAboveZero[name] ? null : "" }, text)));
}

function showHolders({ held }) {
  const sum = (its, field) => its.reduce((all, claim) => all + claim[field], 0);
  const jobs = [...Map.groupBy(held, (claim) => claim.job)]
    .map(([job, its]) => ({ job, tenant: its[0].tenant, milli: sum(its, "gpu_milli"), bytes: sum(its, "bytes") }))
    .sort((a, b) => b.milli - a.milli || b.bytes - a.bytes || byName(a.job, b.job));
  fillList("holders", jobs.slice(0, ROWS_MAX).map(({ job, tenant, milli, bytes }) => el("li", {},
    el("span", { class: "cell held", "--hue": badges.get(job).hue }, badges.get(job).letter),
    el("span", {}, el("span", { class: "job" }, job), " ", muted(tenant ?? "")),
    el("span", {}, milli || !bytes ? counted(milli / 1000, "GPU") : size(bytes)),
  )), jobs.length, "Nothing is held.");
}

function showFaults({ open }) {
  const worst = open.toSorted((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity) || b.from - a.from);
  fillList("faults", worst.slice(0, ROWS_MAX).map((fault) => el("li", {},
    el("span", { class: fault.severity === "fatal" ? "alarm" : "muted" }, fault.severity), " ",
    el("span", { class: "resource" }, fault.resource), el("br"), muted(`${fault.text} `), eventLink(fault.event, "raised"),
  )), open.length, "None.");
}

function showNow(stop, row) {
  const event = events[row];
  const unsure = cutOffs.filter((span) => holds(span, stop)).map((span) => span.source);
  const doubt = unsure.length ? el("span", { class: "alarm" }, `Order uncertain: ${unsure.join(", ")} could not reach the log. `) : "";
  byId("position").textContent = `--at clock:${data.clocks[stop]}`;
  byId("now").replaceChildren(doubt, ...(event?.stop === stop
    ? [muted(`${moment(event.time)} · `), el("span", { class: "muted small", id: "event", title: idOf(event) }, `${shortId(idOf(event))} · `), el("strong", {}, event.type), ` ${event.text}`]
    : [muted(stop ? "No listed event has this clock." : "The start of the window.")]));
}
