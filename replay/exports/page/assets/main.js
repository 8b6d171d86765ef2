// Builds the page, binds its keys, and opens it where its address says.
const KEYS = new Map([
  ["ArrowLeft", ({ shiftKey }) => step(-1, shiftKey)],
  ["ArrowRight", ({ shiftKey }) => step(1, shiftKey)],
  ["[", () => moveAmongIncidents(-1)],
  ["]", () => moveAmongIncidents(1)],
  ["/", () => byId("find").select()],
  ["g", () => byId("go").select()],
  ["p", togglePlay],
]);

function onKey(press) {
  // Some keyboards need AltGr or Option for a bracket. With an arrow, Alt is the browser's Back.
  const isChord = press.metaKey || (press.ctrlKey && !press.altKey) || (press.altKey && !"[]".includes(press.key));
  const isTyping = press.target.matches("#find, #go");
  if (press.key === "Escape") {
    if (view.picked) pick(null);
    else if (isTyping) press.target.blur();
  } else if (KEYS.has(press.key) && !isChord && !isTyping) {
    press.preventDefault();
    KEYS.get(press.key)(press);
  }
}

function fitToWidth() {
  lanesWidth = byId("lanes").clientWidth;
  charts.forEach(drawChart);
}

function measureBar() {
  const bar = document.querySelector("nav");
  const aboveSlider = bar.querySelector(".transport").getBoundingClientRect().top - bar.getBoundingClientRect().top;
  setAttributes(document.body, { "--nav-height": `${bar.offsetHeight}px`, "--tools-height": `${aboveSlider}px` });
}

dealBadges();
buildStory();
buildTransport();
buildSearch();
buildMap();
buildCharts();
fitToWidth();
readAddress();
document.addEventListener("keydown", onKey);
addEventListener("popstate", readAddress);
new ResizeObserver(measureBar).observe(document.querySelector("nav"));
// A scroll bar that comes or goes changes the width too, with no resize of the window.
new ResizeObserver(() => requestAnimationFrame(() => {
  if (byId("lanes").clientWidth === lanesWidth) return;
  fitToWidth();
  redraw();
})).observe(byId("lanes"));
document.body.removeAttribute("aria-busy");
