// The card in which one goes down the prefixes to a block. The place is kept in the page's
// address, so reloading, bookmarks and the browser's way back all work.

import { address, ask, every } from "./daemon.js";
import { $, bar, bytes, count, element, link, name, number, show, table, when } from "./draw.js";

const pageSize = 10, previewSize = 2048;

// A place is a prefix, the last id of each page before this one, and perhaps an open block.
function here() {
  const query = new URLSearchParams(location.hash.slice(1));
  return { prefix: query.get("prefix") ?? "", pages: query.getAll("after"), id: query.get("id") };
}

export const placeOf = ({ prefix, pages = [], id }) =>
  `#${new URLSearchParams([["prefix", prefix], ...pages.map((after) => ["after", after]), ...(id ? [["id", id]] : [])])}`;

// latest returns a function that runs work, and gives up the run before it.
function latest(work) {
  let running;
  return () => {
    running?.abort();
    running = new AbortController();
    return work(here(), running.signal);
  };
}

let caller = { view: [""] };

const mayView = (prefix) => caller.view.some((granted) => prefix.startsWith(granted) || granted.startsWith(prefix));

function forbidden(prefix) {
  const instead = caller.view.flatMap((granted) => [" ", link(placeOf({ prefix: granted }), name(granted))]);
  return instead.length ? ["You may not view ", name(prefix), ". You may view:", ...instead] : ["You have no right to view any block."];
}

function firstSteps() {
  const token = caller.user ? ' -H "Authorization: Bearer $TOKEN"' : "";
  return ["The store is empty. Put a first block with either of these:",
    element("pre", "", `echo hello | curl${token} -T - ${address("v1/blocks/greeting")}\n` +
      `echo hello | blockd put greeting --server ${address(".").href.slice(0, -1)}${caller.user ? ' --token "$TOKEN"' : ""}`)];
}

function aboutEmptyPage({ prefix, pages }) {
  if (!mayView(prefix)) return forbidden(prefix);
  if (pages.length) return ["No more blocks."];
  if (!caller.view.some((granted) => prefix.startsWith(granted))) return ["No blocks that you may view."];
  return prefix ? ["No id starts with ", name(prefix), "."] : firstSteps();
}

function showTrail({ prefix }) {
  const steps = prefix.match(/[^/]*\/|[^/]+/g) ?? [];
  show($("trail"), link(placeOf({ prefix: "" }), "All blocks"),
    ...steps.flatMap((step, i) => [" › ", link(placeOf({ prefix: steps.slice(0, i + 1).join("") }), name(step))]));
}

let listed = "";

const showPage = latest(async (place, signal) => {
  const { prefix, pages } = place;
  const { blocks = [], next, failure } = await ask(address("v1/blocks", { prefix, after: pages.at(-1) ?? "", limit: pageSize }),
    { signal: AbortSignal.any([signal, AbortSignal.timeout(10000)]) }).catch((failure) => ({ failure }));
  if (signal.aborted) return;
  show($("listing"), ...(failure ? [failure.message] : blocks.length ? ["Blocks, in the order of their ids"] : aboutEmptyPage(place)));
  if (failure && listed === placeOf({ prefix, pages })) return; // the old page is better than none
  listed = placeOf({ prefix, pages });
  const expiring = blocks.some((b) => b.expires);
  table($("blocks"), ["Id", "Size", "In", ...(expiring ? ["Expires"] : [])], blocks.map((b) => [
    link(placeOf({ ...place, id: b.id }), name(b.id)), bytes(b.size), b.tier, ...(expiring ? [b.expires ? when(b.expires) : "never"] : []),
  ]));
  show($("pages"), ...(pages.length ? [link(placeOf({ prefix, pages: pages.slice(0, -1) }), "‹ Previous")] : []),
    ...(next ? [link(placeOf({ prefix, pages: [...pages, next] }), "Next ›")] : []));
});

// A sum goes through every id, so the next is due only after fifty times as long as it took.
let summed = { prefix: null, due: 0 };

const showUsage = latest(async ({ prefix }, signal) => {
  if (prefix !== summed.prefix) {
    show($("total"), mayView(prefix) ? "Counting…" : "");
    table($("usage"), [], []);
  }
  summed = { prefix, due: Infinity };
  const began = performance.now();
  const u = mayView(prefix) ? await ask(address("v1/usage", { prefix }), { signal }).catch((failure) => ({ failure })) : {};
  if (signal.aborted) return;
  summed.due = performance.now() + (u.failure ? 0 : 50 * (performance.now() - began));
  if (!u.prefixes) return show($("total"), u.failure?.message ?? "");
  const shown = u.prefixes.slice(0, pageSize), others = u.prefixes.length - shown.length + (u.omitted ?? 0);
  show($("total"), `${bytes(u.bytes)} in ${count(u.blocks, "block")}${others ? `; the largest ${shown.length} of ${number(shown.length + others)} prefixes` : ""}`);
  table($("usage"), ["Prefix", "", "Size", "Blocks"], shown.map((p) =>
    [link(placeOf({ prefix: p.prefix }), name(p.prefix)), bar(u.bytes, [{ size: p.bytes, color: "blue" }]), bytes(p.bytes), number(p.blocks)]));
});

// preview shows the start of a block as text if it is text, and otherwise in hex.
function preview(data) {
  const text = new TextDecoder().decode(data, { stream: true });
  if (!/[\0-\x08\x0e-\x1f\ufffd]/.test(text)) return text;
  return [...data.slice(0, 256)].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

async function describe(id, signal) {
  if (!caller.view.some((granted) => id.startsWith(granted))) return [element("p", "", "You may not view this block.")];
  const [b] = (await ask(address("v1/blocks", { prefix: id, limit: 1 }), { signal })).blocks;
  if (b?.id !== id) return [element("p", "", "There is no such block. It may have been deleted or evicted, or have expired.")];
  const url = address("v1/download", { id });
  const start = b.size && await ask(url, { signal, headers: { Range: `bytes=0-${previewSize - 1}` }, read: (reply) => reply.arrayBuffer() });
  const facts = [count(b.size, "byte"), b.tier === "disk" ? "on disk" : "in memory", `version ${b.version}`,
    b.expires ? `expires ${when(b.expires)}` : "never expires", ...(b.nodes ? [`held by ${b.nodes.join(", ")}`] : [])];
  return [element("p", "quiet", facts.join(" · ")), ...(start ? [element("pre", "", preview(new Uint8Array(start)))] : []),
    element("nav", "", Object.assign(link(url, "Download"), { download: "" }))];
}

const showBlock = latest(async (place, signal) => {
  const details = place.id && await describe(place.id, signal).catch((failure) => [element("p", "bad", failure.message)]);
  if (signal.aborted) return;
  $("block").hidden = !details;
  if (!details) return;
  show($("block"), element("div", "caption", element("b", "name", place.id), link(placeOf({ ...place, id: null }), "Close")), ...details);
  $("block").scrollIntoView({ block: "nearest" });
});

function arrive() {
  const place = here();
  if ($("prefix").value !== place.prefix) $("prefix").value = place.prefix;
  showTrail(place);
  showPage();
  showBlock();
  if (place.prefix !== summed.prefix) showUsage();
}

let started = false;

// explore tells the card who is calling. The first time, it starts it.
export function explore(whoIsCalling) {
  caller = whoIsCalling;
  if (started) return;
  started = true;
  addEventListener("hashchange", () => {
    arrive();
    $("trail").scrollIntoView({ block: "nearest" });
  });
  $("prefix").oninput = () => {
    history.replaceState(null, "", placeOf({ prefix: $("prefix").value }));
    arrive();
  };
  arrive();
  every(5000, async () => {
    if (performance.now() >= summed.due) showUsage();
    await showPage();
  });
}
