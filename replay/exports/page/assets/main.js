const slider = byId("slider");
let playing = null;

function show(stop, row = events.findLastIndex((event) => event.stop <= stop)) {
  const state = stateAt(stop);
  slider.value = stop;
  slider.setAttribute("aria-valuetext", `clock ${data.clocks[stop]}`);
  showNow(stop, row);
  for (const view of [showTotals, showMap, showHolders, showFaults]) view(state);
  showLanes(stop, row);
  showCharts(stop);
}

seek = (stop) => show(Math.min(Math.max(stop, 0), lastStop));
jumpTo = (row) => show(events[row].stop, row);

function move(direction, toNextChange) {
  const stop = Number(slider.value);
  const isNext = (event) => Math.sign(event.stop - stop) === direction && /^(fault|allocation|operator)\./.test(event.type);
  const next = toNextChange && (direction > 0 ? events.find(isNext) : events.findLast(isNext));
  seek(next ? next.stop : stop + direction);
}

function togglePlay() {
  const step = () => {
    seek(Number(slider.value) + Math.ceil(lastStop / 300));
    if (Number(slider.value) === lastStop) togglePlay();
  };
  if (!playing && Number(slider.value) === lastStop) seek(0);
  playing = playing ? clearInterval(playing) : setInterval(step, 100);
  byId("play").textContent = playing ? "Pause" : "Play";
}

slider.max = lastStop;
slider.addEventListener("input", () => seek(Number(slider.value)));
byId("back").addEventListener("click", () => move(-1));
byId("forward").addEventListener("click", () => move(1));
byId("play").addEventListener("click", togglePlay);
document.addEventListener("keydown", (key) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[key.key];
  if (direction && !key.altKey && !key.metaKey && !key.ctrlKey) {
    key.preventDefault();
    move(direction, key.shiftKey);
  }
});

buildStory();
buildMap();
buildCharts();
seek(data.clocks.indexOf(data.focus));
