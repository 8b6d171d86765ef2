// Names come from users, so everything here makes text nodes and never markup.
const byId = (id) => document.getElementById(id);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--") || name === "left") node.style.setProperty(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child != null && child !== false) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const muted = (text) => el("span", { class: "muted small" }, text);

function fillList(id, items, total, whenEmpty) {
  const rest = total > items.length ? `and ${number(total - items.length)} more` : !total && whenEmpty;
  byId(id).replaceChildren(...items, ...(rest ? [el("li", { class: "muted" }, rest)] : []));
}

const number = (value, digits = 3) => value.toLocaleString("en-US", { maximumFractionDigits: digits });
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const clipped = (text, width) => (text.length > width ? `${text.slice(0, width - 1)}…` : text);
const byName = new Intl.Collator("en", { numeric: true }).compare;

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${number(bytes / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

// Traces with relative times start at 1970, where a date would only mislead.
function moment(time) {
  if (time == null) return "no time";
  const text = new Date(time).toISOString();
  const day = Math.floor(new Date(time) / 864e5);
  return day >= 0 && day < 3650 ? `day ${day}, ${text.slice(11, 19)}` : `${text.slice(0, 10)} ${text.slice(11, 19)}Z`;
}
