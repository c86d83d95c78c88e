// How figures and text become elements. Every string becomes a text node, so an id or a name
// is never markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const e = Object.assign(document.createElement(tag), className && { className });
  e.append(...children);
  return e;
}

function withAttributes(e, attributes) {
  Object.entries(attributes).forEach(([key, value]) => e.setAttribute(key, value));
  return e;
}

function styled(e, style) {
  Object.assign(e.style, style);
  return e;
}

// marking returns a text in parts, with mark applied to those that a pattern's one group matches.
export const marking = (text, pattern, mark) => text.split(pattern).map((part, i) => i % 2 ? mark(part) : part);

// name puts a box around each character that could not be seen, or would turn the others round.
export function name(text) {
  const box = (c) => withAttributes(element("span", "unseen", c), { title: `U+${c.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}` });
  return element("span", "name", ...marking(text, /(^ | $|(?! )[\p{Cf}\p{Z}])/u, box));
}

export const link = (href, ...children) => withAttributes(element("a", "", ...children), { href });

// show gives an element these children, but touches only what differs. So a selection or the
// focus outlasts a refresh.
export function show(into, ...children) {
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const wanted = [...element("div", "", ...children).childNodes], spare = Map.groupBy(into.childNodes, kindOf);
  const nodes = wanted.map((node) => update(spare.get(kindOf(node))?.shift(), node));
  spare.forEach((unused) => unused.forEach((node) => node.remove()));
  nodes.forEach((node, i) => node === into.childNodes[i] || into.insertBefore(node, into.childNodes[i] ?? null));
}

function update(old, wanted) {
  if (old?.isEqualNode(wanted)) return old;
  if (!old) return wanted;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: wanted.data });
  for (const key of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    if (key === "style") old.style.cssText = wanted.style.cssText; // the page's policy forbids the attribute
    else if (wanted.hasAttribute(key)) old.setAttribute(key, wanted.getAttribute(key));
    else old.removeAttribute(key);
  }
  show(old, ...wanted.childNodes);
  return old;
}

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5), scaled = n / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export const number = (n) => Math.round(n).toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const when = (time) => new Date(time).toLocaleString();

const legend = (parts) => element("div", "legend", ...parts.map((p) =>
  element("span", "", styled(element("i"), { background: `var(--${p.color})` }), `${p.name} `, element("b", "", p.text))));

export const bar = (whole, parts) => element("div", "bar", ...parts.map((p) =>
  styled(element("div"), { width: `${100 * Math.min(p.size / (whole || 1), 1)}%`, background: `var(--${p.color})` })));

// budget draws what the parts take of a limit.
export function budget(into, { title, note = "", limit, parts }) {
  show(into, element("div", "caption", element("b", "", title), element("span", "quiet", note)),
    bar(limit, parts), legend(parts.map((p) => ({ ...p, text: bytes(p.size) }))));
}

export const chartSeconds = 60;

// The scales of charts: how each writes a rate, and the round number that is its top.
export const ofCounts = { format: number, top: (n) => [1, 2, 5, 10].map((m) => m * 10 ** Math.floor(Math.log10(n))).find((top) => top >= n) };
export const ofBytes = { format: bytes, top: (n) => 2 ** Math.ceil(Math.log2(n)) };

// chart draws series of rates, each of which has its age in seconds, the newest last.
export function chart(into, series, scale) {
  const svg = (tag, attributes) => withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  const top = scale.top(Math.max(1, ...series.flatMap((s) => s.points.map((p) => p.rate))));
  const plot = svg("svg", { viewBox: `0 0 ${chartSeconds} 100`, preserveAspectRatio: "none", "aria-hidden": true });
  for (const s of series.toReversed()) {
    const points = s.points.map((p) => `${chartSeconds - p.age},${100 - 100 * p.rate / top}`).join(" ");
    plot.append(styled(svg("polyline", { points }), { stroke: `var(--${s.color})` }));
  }
  show(into, element("div", "scale", `${scale.format(top)}/s`), plot,
    element("div", "scale caption", element("span", "", "a minute ago"), element("span", "", "now")),
    legend(series.map((s) => ({ ...s, text: `${scale.format(s.points.at(-1)?.rate ?? 0)}/s` }))));
}

// table knows a row by the text of its first cell.
export function table(into, heads, rows) {
  const row = (cells) => {
    const tr = element("tr", "", ...cells.map((cell, i) => withAttributes(element("td", "", cell), { "data-label": heads[i] })));
    return withAttributes(tr, { "data-key": tr.firstChild.textContent });
  };
  show(into, ...(rows.length ? [element("tr", "", ...heads.map((head) => element("th", "", head))), ...rows.map(row)] : []));
}
