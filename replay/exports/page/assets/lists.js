// Lists that begin short and can be opened. None is ever cut without a word.
const LIST_GROWTH = 1000;
const openedLengths = new Map();

// Gives the items of a list. `key` names it, so that it stays open while the slider moves.
// `total` counts also those that the export left out, and `rest` is the command that has them.
// The row that is `pinned` shows wherever it stands.
function listItems(key, rows, render, { first = 8, empty = null, total = rows.length, rest = null, pinned = null, onResize = redraw } = {}) {
  if (!total) return empty ? [el("li", { class: "muted" }, empty)] : [];
  // A button that stands for one row takes as much room as the row.
  const shown = Math.min(openedLengths.get(key) ?? (rows.length === first + 1 ? rows.length : first), rows.length);
  const resize = (label, length) => el("button", {
    class: "link",
    "data-key": `resize:${key}`,
    onclick: () => {
      if (length) openedLengths.set(key, length);
      else openedLengths.delete(key);
      onResize();
    },
  }, label);
  const hidden = rows.length - shown;
  const grow = hidden > LIST_GROWTH ? `Show ${number(LIST_GROWTH)} more of ${number(rows.length)}` : `Show all ${number(rows.length)}`;
  const controls = [
    hidden > 0 && resize(grow, shown + LIST_GROWTH),
    shown > first + 1 && resize("Show fewer"),
    total > rows.length && muted(`${number(total - rows.length)} more did not fit in this page.`, rest && commandLine(rest)),
  ].filter(Boolean);
  const visible = rows.slice(0, shown);
  if (rows.indexOf(pinned) >= shown) visible[shown - 1] = pinned;
  return [...visible.map(render), controls.length > 0 && el("li", { class: "more" }, joined(controls, " "))];
}

// A few names within a sentence.
const inlineList = (key, rows, render, first = 4) =>
  el("ul", { class: "inline" }, listItems(key, rows, (row) => el("li", {}, render(row)), { first }));
