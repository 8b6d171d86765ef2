// What the page is showing, and the only ways to change that.
const view = { stop: data.focus, event: null, incident: null, picked: null };
let state;

const isTurningPoint = (event) => /^(fault\.|operator\.|allocation\.(granted|released))/.test(event.type);
// Several events can share a clock. A fault or a grant says more than the KV write beside it.
const chiefEventAt = (stop) => eventsAt(stop).findLast(isTurningPoint) ?? eventsAt(stop).at(-1) ?? null;
const momentAt = (stop, event) => ({ stop, event: event ?? chiefEventAt(stop) });

function redraw() {
  const refocus = rememberFocus();
  if (state?.stop !== view.stop) state = new StateAt(view.stop);
  for (const show of [showTransport, showStory, showMap, showShelves, showPanels, showDetails, showLanes, showCharts]) show();
  refocus();
}

// A step replaces the address. A jump adds to the browser's history, so that Back undoes it.
function change(changes, { isJump = false } = {}) {
  if (isJump) flushAddress();
  Object.assign(view, changes);
  say("");
  redraw();
  writeAddress(isJump);
}

function stepTo(stop, event) {
  pause();
  change(momentAt(Math.min(Math.max(stop, 0), lastStop), event));
}

function jumpTo(stop, event) {
  pause();
  change(momentAt(stop, event), { isJump: true });
}

// Where an incident begins. One from before the window begins with the window.
function openingOf(incident) {
  if (!incident?.onset) return { incident, ...momentAt(data.focus) };
  const event = events[incident.onset.row];
  return { incident, ...momentAt(event?.stop ?? Math.max(stopByClock(BigInt(incident.onset.clock)), 0), event) };
}

const hostsOf = (incident) => (incident?.hosts ?? []).map((name) => named("resource", name));

function openIncident(incident, at = openingOf(incident)) {
  pause();
  unfoldAround(hostsOf(incident));
  change({ ...at, incident }, { isJump: true });
}

let refocusAfterDetails = () => {};

function pick(thing) {
  if (!byId("details").contains(document.activeElement)) refocusAfterDetails = rememberFocus();
  if (thing?.sort === "resource") unfoldAround([thing.whole ?? thing]);
  change({ picked: thing }, { isJump: true });
  if (!thing) return refocusAfterDetails();
  byId("details").scrollTop = 0;
  byId("details").focus({ preventScroll: true });
}

function say(text, { isProblem = false } = {}) {
  setAttributes(fill(byId("message"), text || null), { class: isProblem && "problem" });
}
