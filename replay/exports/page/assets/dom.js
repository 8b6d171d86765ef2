// Makes elements. Names come from users, so everything here makes text nodes and never markup.
const byId = (id) => document.getElementById(id);

function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  return node;
}

// Children may be nested in arrays. Null and false stand for none.
function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(setAttributes(document.createElement(tag), attributes), children);
const svg = (tag, attributes = {}, ...children) =>
  fill(setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
const muted = (...children) => el("span", { class: "muted small" }, children);
const classes = (...names) => names.filter(Boolean).join(" ");
const joined = (items, separator) => items.filter(Boolean).flatMap((item, index) => (index ? [separator, item] : [item]));
const isNarrow = () => matchMedia("(max-width: 820px)").matches;

// Where the keyboard's focus is, in terms that outlast a redraw. Gives a function that puts it back.
function rememberFocus() {
  const node = document.activeElement;
  const area = node.closest("section[id], header, nav");
  return () => {
    const isTwin = (other) => other.dataset.key === node.dataset.key;
    const twin = node.isConnected ? node : [...(area?.querySelectorAll("[data-key]") ?? [])].find(isTwin);
    if (twin && twin !== document.activeElement) twin.focus({ preventScroll: true });
  };
}
