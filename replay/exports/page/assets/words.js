// Numbers, names, times and commands as people read them.
const numberFormats = [0, 1, 2, 3].map((digits) => new Intl.NumberFormat("en-US", { maximumFractionDigits: digits }));
const number = (value, digits = 3) => numberFormats[digits].format(value);
const plural = (noun) => noun + (noun.endsWith("s") ? "" : /(x|ch|sh)$/.test(noun) ? "es" : "s");
const counted = (value, noun) => `${number(value)} ${value === 1 ? noun : plural(noun)}`;
const clipped = (text, width) => (text.length > width ? `${text.slice(0, width - 1)}…` : text);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const sum = (items, amount) => items.reduce((all, item) => all + amount(item), 0);

const NOUNS = new Map([
  ["gpu", "GPU"], ["nic", "NIC"], ["pdu", "PDU"], ["cpu", "CPU"], ["node", "host"], ["storage", "store"],
  ["undeclared", "undeclared resource"],
]);
const nounOf = (kind) => NOUNS.get(kind ?? "undeclared") ?? kind;

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${number(bytes / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

// What some claims or grants come to. Empty if they have neither GPUs nor memory.
function amountOf(claims) {
  const [milli, bytes] = [sum(claims, (claim) => claim.gpu_milli), sum(claims, (claim) => claim.bytes)];
  return milli ? counted(milli / 1000, "GPU") : bytes ? size(bytes) : "";
}

// Times are microseconds since 1970, where traces with relative times start. A date would mislead there.
const DAY = 86_400e6;
function moment(time) {
  if (time == null) return "no time";
  const [date, ofDay] = new Date(Math.floor(time / 1000)).toISOString().split("T");
  const day = Math.floor(time / DAY);
  return day >= 0 && day < 3650 ? `day ${day}, ${ofDay.slice(0, 8)}` : `${date} ${ofDay.slice(0, 8)}Z`;
}

// A word that a shell takes as it is. A control character is spelled out, as a terminal would obey it.
function shellWord(word) {
  if (/^[\w@%+:,./-][\w@%+:,./#=-]*$/.test(word)) return word;
  if (!/[\x00-\x1f\x7f-\x9f]/.test(word)) return `'${word.replaceAll("'", "'\\''")}'`;
  const spelled = (character) => [...new TextEncoder().encode(character)].map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  return `$'${word.replace(/[\x00-\x1f\x7f-\x9f'\\!]/g, spelled)}'`;
}

// A fabriclog command. A name that looks like an option comes after `--`.
function command(words, name) {
  const subject = name == null ? [] : name.startsWith("-") ? ["--", name] : [name];
  return ["fabriclog", ...words, ...subject].map(shellWord).join(" ");
}
