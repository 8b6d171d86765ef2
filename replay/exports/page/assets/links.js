// The small things that can be clicked: names, moments and commands.
const keyOf = (thing) => `${thing.sort}:${thing.id}`;

const pickLink = (thing, label = thing.label) =>
  el("button", { class: `pick ${thing.sort}`, "data-key": keyOf(thing), onclick: () => pick(thing) }, label);

// An incident can name what the page has no row for, such as a file server.
function nameLink(sort, id, label) {
  const thing = named(sort, id);
  return thing ? pickLink(thing, label ?? thing.label) : el("span", { class: sort }, label ?? id);
}

const stopLink = (stop, event, label) =>
  el("button", { class: "link", title: event?.id, "data-key": `at:${stop}:${event?.row}`, onclick: () => jumpTo(stop, event) }, label);

// The first stop that has a mentioned event behind it. Null if it came before the window, or nobody knows.
function stopOfMention({ row, clock }) {
  if (row != null) return events[row].stop;
  return clock == null || BigInt(clock) <= clocks[0] ? null : Math.min(stopByClock(BigInt(clock) - 1n) + 1, lastStop);
}

// A mention has the `row` of a listed event, and else its `id` and perhaps its `clock`.
function mentionLink(mention, label) {
  const [event, stop] = [events[mention.row], stopOfMention(mention)];
  const text = label ?? event?.id ?? mention.id;
  if (stop != null) return stopLink(stop, event, text);
  return muted(text, mention.clock == null ? " (not in this page)" : " (before this window)");
}

async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    say(`Copied ${what}.`);
  } catch {
    say(`The browser refused to copy. Select it here: ${text}`, { isProblem: true });
  }
}

const commandLine = (text) => el("span", { class: "command" }, el("code", {}, text),
  el("button", { "aria-label": `Copy ${text}`, "data-key": `copy:${text}`, onclick: () => copy(text, "the command") }, "Copy"));
