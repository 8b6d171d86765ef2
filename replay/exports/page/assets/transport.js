// The slider, Play, the box for a position, and the line that says where the page stands.
const PLAY = { frames: 300, frameMs: 100 };
const slider = byId("slider");
let playing = null;

function pause() {
  clearInterval(playing);
  playing = null;
  fill(byId("play"), "Play");
}

function togglePlay() {
  if (playing) return pause();
  if (view.stop === lastStop) stepTo(0);
  fill(byId("play"), "Pause");
  playing = setInterval(() => {
    change(momentAt(Math.min(view.stop + Math.ceil(lastStop / PLAY.frames), lastStop)));
    if (view.stop === lastStop) pause();
  }, PLAY.frameMs);
}

// Events that share a clock share a stop, so a step goes by events, and by stops only where one has none.
function step(direction, toTurningPoint) {
  const isAhead = (event) => Math.sign(view.event ? event.row - view.event.row : event.stop - view.stop) === direction;
  const isWanted = (event) => isAhead(event) && (!toTurningPoint || isTurningPoint(event));
  const next = direction > 0 ? events.find(isWanted) : events.findLast(isWanted);
  if (next && (toTurningPoint || Math.abs(next.stop - view.stop) <= 1)) return stepTo(next.stop, next);
  if (!toTurningPoint && clocks[view.stop + direction] != null) return stepTo(view.stop + direction);
  pause();
  say(`This page has no ${direction > 0 ? "later" : "earlier"} ${toTurningPoint ? "fault or grant" : "event"}.`);
}

function goToTyped() {
  try {
    const { stop, event, note } = readPosition(byId("go").value);
    openIncident(incidentAround(stop), momentAt(stop, event));
    say(note);
    // The arrow keys step from here, and no longer move the caret.
    slider.focus({ preventScroll: true });
  } catch (error) {
    if (!(error instanceof BadPosition)) throw error;
    say(error.message, { isProblem: true });
  }
}

function showTransport() {
  const { stop, event } = view;
  const unsure = cutOffs.filter((span) => holds(span, stop)).map((span) => span.source);
  const together = eventsAt(stop);
  const sharing = together.length > 1 && `, ${number(together.indexOf(event) + 1)} of ${number(together.length)} at this clock`;
  slider.value = stop;
  slider.setAttribute("aria-valuetext", `${moment(event?.time ?? data.times[stop])}, ${positionOf(stop)}`);
  fill(byId("position"), positionOf(stop));
  fill(byId("now"),
    unsure.length > 0 && el("span", { class: "alarm" }, `Order uncertain: ${unsure.join(", ")} could not reach the log. `),
    event ? [
      muted(`${moment(event.time)} · `, el("span", { id: "event" }, event.id), sharing, " · "), el("strong", {}, event.type), " ",
      el("span", { title: event.text }, event.text),
    ] : muted(stop === 0 ? "The start of the window." : stop === lastStop ? "The end of the window." : "No listed event has this clock."));
}

function buildTransport() {
  slider.max = lastStop;
  slider.addEventListener("input", () => stepTo(Number(slider.value)));
  byId("back").addEventListener("click", ({ shiftKey }) => step(-1, shiftKey));
  byId("forward").addEventListener("click", ({ shiftKey }) => step(1, shiftKey));
  byId("play").addEventListener("click", togglePlay);
  byId("go").addEventListener("keydown", ({ key }) => key === "Enter" && goToTyped());
  byId("copy-position").addEventListener("click", () => copy(positionOf(view.stop), "the position, for --at"));
  byId("copy-link").addEventListener("click", () => copy(new URL(addressOfView(), location.href).href, "a link to this moment"));
  const grave = [...faults.filter((fault) => fault.severity === "fatal").map((fault) => fault.from), ...data.incidents.map((each) => openingOf(each).stop)];
  const ticks = new Set(grave.filter(Boolean).map((stop) => Math.round((400 * stop) / lastStop) / 4));
  fill(byId("ticks"), [...ticks].map((percent) => el("i", { "--at": `${percent}%` })));
}
