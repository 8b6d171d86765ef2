// The history of a resource, a job or a fault within the page's window, as lines in logical order.
// A line has a `stop`, a `time`, its `event` if the page lists that, and `words`, which makes its content.
const opening = (span, words) => ({ stop: span.from, time: span.from_time, event: span.from_event, words });
const closing = (span, words) => span.to <= lastStop && { stop: span.to, time: span.to_time, event: span.to_event, words };
// Also true of a fault that came and went between two stops.
const overlaps = (a, b) => a.from < b.to && b.from < Math.max(a.to, a.from + 1);

const faultLines = (fault) => [
  opening(fault, () => [severityOf(fault), " ", fault.resource && pickLink(fault.resource), ": ", pickLink(fault.named, fault.summary || fault.name)]),
  !fault.is_raised_again && closing(fault, () => ["cleared on ", fault.resource?.label, `: ${fault.summary || fault.name}`]),
  fault.mended < fault.to && { stop: fault.mended, time: data.times[fault.mended], words: () => ["evidently mended: ", fault.resource?.label] },
];

function grantLines(grant, held = [grant]) {
  const [amount, ofAll] = [amountOf(held), amountOf([grant])];
  const verdict = grant.verdict && ` Verdict: ${grant.verdict}${grant.cause ? `, from ${grant.cause}` : ""}.`;
  return [
    opening(grant, () => [pickLink(grant.job), ` gets ${amount || "its claims"}`, amount !== ofAll && muted(` here, of ${ofAll}`)]),
    closing(grant, () => [pickLink(grant.job), grant.reason ? ` is released: ${grant.reason}.` : " gives up this grant.", verdict && muted(verdict)]),
  ];
}

// Of a run of samples, steps or shards, the first stands for all.
function eventLines(some) {
  const lines = [];
  for (const event of some.filter((each) => !each.type.startsWith("fault.")).sort((a, b) => a.row - b.row)) {
    const last = lines.at(-1);
    if (last?.event.type === event.type && /^(metric\.|job\.progressed|resource\.declared|link\.)/.test(event.type)) {
      last.repeats++;
      continue;
    }
    const line = { stop: event.stop, time: event.time, event, repeats: 0 };
    line.words = () => [muted(event.type), ` ${event.text}`, line.repeats > 0 && muted(` and ${number(line.repeats)} like it`)];
    lines.push(line);
  }
  return lines;
}

const inferredLines = (some) => some.filter((each) => each.is_inferred && each.resource === each.origin).map((each) => ({
  stop: each.from, time: each.from_event?.time ?? data.times[each.from], event: each.from_event,
  words: () => [el("span", { class: "severity degraded" }, "inferred"), " ", pickLink(each.resource), `: ${each.summary}`],
}));

// The faults elsewhere that bore on a resource, such as those of its PDU.
const faultsBehind = (some) => some.flatMap((each) => faultsOn(each.origin).filter((fault) => fault.from === each.from));

function resourceHistory(resource) {
  const within = [resource, ...partsEver(resource)];
  const held = within.flatMap((each) => claimsOn(each));
  // A GPU that nobody claims by name has the jobs of its host.
  const isOfHost = !held.length && resource.whole && !resource.whole.has_cells;
  const its = within.flatMap((each) => conditionsOf(each));
  const shared = sharedBy(resource).flatMap((row) => conditionsOf(row.resource));
  return [
    [...Map.groupBy(isOfHost ? claimsOn(resource.whole) : held, (claim) => claim.grant)].map(([grant, some]) =>
      grantLines(grant, some).map((line) => line && isOfHost ? { ...line, words: () => [line.words(), muted(` (on ${resource.whole.label})`)] } : line)),
    [...new Set([...within.flatMap((each) => faultsOn(each)), ...faultsBehind(its)])].map(faultLines),
    inferredLines([...its, ...shared]),
    eventLines(within.flatMap((each) => eventsAbout(each))),
  ];
}

function jobHistory(job) {
  const holdings = [...claimsOfJob(job), ...usesOfJob(job)].filter((each) => each.resource);
  const during = (rowsOn) => holdings.flatMap((holding) => rowsOn(holding.resource).filter((row) => overlaps(row, holding)));
  const suffered = [...new Set(during(conditionsOf))];
  return [
    grantsOfJob(job).map((grant) => grantLines(grant)),
    [...new Set([...faultsOfJob(job), ...during(faultsOn), ...faultsBehind(suffered)])].map(faultLines),
    inferredLines(suffered),
    eventLines(eventsOfJob(job)),
  ];
}

const histories = new Map();

function historyOf(thing) {
  if (!histories.has(thing)) {
    const gather = { resource: resourceHistory, job: jobHistory, fault: (fault) => fault.spans.map(faultLines) }[thing.sort];
    const turn = (line) => line.event?.row ?? -1;
    histories.set(thing, gather(thing).flat(Infinity).filter(Boolean).sort((a, b) => a.stop - b.stop || turn(a) - turn(b)));
  }
  return histories.get(thing);
}

// The latest that has happened comes first. What is still to come is a list of its own.
function historySections(thing) {
  const item = ({ stop, time, event, words }) => el("li", {},
    stop ? stopLink(stop, event, time == null ? event?.id ?? positionOf(stop) : moment(time)) : muted(`${moment(time)}, before this window`), el("div", {}, words()));
  const lines = historyOf(thing);
  const [past, future] = [lines.filter((line) => line.stop <= state.stop), lines.filter((line) => line.stop > state.stop)];
  const lacks = [
    data.brief_spans_left_out > 0 && "Grants and faults that came and went between two stops did not fit in this page.",
    events.length < data.events_total && "Of events other than grants and faults, this has only those that the slider stops at.",
  ];
  return [
    el("h3", {}, "History, latest first"),
    el("ol", { id: "history" }, listItems(`past:${keyOf(thing)}`, past.reverse(), item, { first: 5, empty: "Nothing so far." })),
    future.length > 0 && [el("h3", {}, "Still to come"), el("ol", { id: "future" }, listItems(`future:${keyOf(thing)}`, future, item, { first: 3 }))],
    el("p", {}, muted(joined(lacks, " "))),
  ];
}
