// Keeps the view in the address, so that a moment can be linked to and survives a reload.
// Browsers refuse more than a few changes of the address each second.
const ADDRESS_PAUSE_MS = 350;
let addressTimer = null;
let isAddressStale = false;

function addressOfView() {
  const parts = {
    at: positionOf(view.stop),
    event: view.event?.id,
    incident: view.incident?.id,
    [view.picked?.sort]: view.picked?.id,
  };
  const encoded = (text) => encodeURIComponent(text).replaceAll("%3A", ":").replaceAll("%2F", "/");
  return `#${Object.entries(parts).filter(([, value]) => value != null).map(([name, value]) => `${name}=${encoded(value)}`).join("&")}`;
}

function flushAddress() {
  if (isAddressStale) history.replaceState(null, "", addressOfView());
  isAddressStale = false;
}

function writeAddress(isJump) {
  if (isJump) return location.hash === addressOfView() || history.pushState(null, "", addressOfView());
  isAddressStale = true;
  if (addressTimer) return;
  flushAddress();
  addressTimer = setTimeout(() => {
    addressTimer = null;
    if (isAddressStale) writeAddress(false);
  }, ADDRESS_PAUSE_MS);
}

// A link may be mistyped, or made for another export. What it names and the page has is still shown.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const problems = [];
  const read = (name) => {
    try {
      return given.has(name) ? readPosition(given.get(name)) : null;
    } catch (error) {
      if (!(error instanceof BadPosition)) throw error;
      problems.push(error.message);
      return null;
    }
  };
  const incident = data.incidents.find((each) => given.has("incident") && each.id === given.get("incident"));
  if (given.has("incident") && !incident) problems.push(`This page has no incident that began with ${given.get("incident")}.`);
  Object.assign(view, openingOf(incident ?? data.incidents[data.opening] ?? null), { picked: null });

  const [at, ofEvent] = [read("at"), read("event")];
  const place = at ?? ofEvent;
  if (place) Object.assign(view, momentAt(place.stop, ofEvent?.stop === place.stop ? ofEvent.event : place.event));
  if (place && !incident) view.incident = incidentAround(place.stop);

  for (const [name, value] of given) {
    if (Object.hasOwn(pickable, name)) {
      view.picked = named(name, value) ?? null;
      if (!view.picked) problems.push(`This page has no ${name} named “${value}”.`);
    } else if (!["at", "event", "incident"].includes(name)) {
      problems.push(`“${name}” is none of at, event, incident, resource, job and fault.`);
    }
  }
  isAddressStale = false;
  pause();
  unfoldAround([view.picked?.whole ?? view.picked, ...hostsOf(view.incident)]);
  redraw();
  say(problems.length ? `The link does not fit. ${problems.join(" ")}` : place?.note, { isProblem: problems.length > 0 });
}
