// The card in which one goes down the prefixes to a block.

import { showBlock } from "./block.js";
import { address, ask, every, ifVisible, latest } from "./daemon.js";
import { $, bar, bytes, count, element, link, name, number, show, table, when } from "./draw.js";
import { here, placeOf } from "./place.js";

const pageSize = 10;

let caller = { view: [""] };

const mayViewAll = (prefix) => caller.view.some((granted) => prefix.startsWith(granted));
const mayViewSome = (prefix) => mayViewAll(prefix) || caller.view.some((granted) => granted.startsWith(prefix));

function forbidden(prefix) {
  const instead = caller.view.flatMap((granted) => [" ", link(placeOf({ prefix: granted }), name(granted))]);
  return instead.length ? ["You may not view ", name(prefix), ". You may view:", ...instead] : ["You have no right to view any block."];
}

const forShell = (word) => /^[\w/.:%][\w/.:%-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

function firstSteps() {
  const id = `${caller.view[0]}greeting`, url = address(`v1/blocks/${encodeURIComponent(id).replaceAll("%2F", "/")}`);
  const [header, token] = caller.user ? [' -H "Authorization: Bearer $TOKEN"', ' --token "$TOKEN"'] : ["", ""];
  return [element("b", "", mayViewAll("") ? "The store is empty." : "Your part of the store is empty."),
    caller.admin ? " Put a first block with either of these:" : " If you may write to it, put a first block with either of these:",
    element("pre", "", `echo hello | curl${header} -T - ${forShell(url.href)}\n` +
      `echo hello | blockd put --server ${forShell(address(".").href.slice(0, -1))}${token} ${id.startsWith("-") ? "-- " : ""}${forShell(id)}`)];
}

function showWelcome({ prefix, pages }, blocks) {
  const empty = !blocks.length && !prefix && !pages.length && caller.view.length > 0;
  $("welcome").hidden = !empty;
  if (empty) show($("welcome"), ...firstSteps());
}

function aboutEmptyPage({ prefix, pages }) {
  if (!mayViewSome(prefix)) return forbidden(prefix);
  if (pages.length) return ["No more blocks."];
  if (!mayViewAll(prefix)) return ["No blocks that you may view."];
  return prefix ? ["No id starts with ", name(prefix), "."] : ["No blocks yet."];
}

function showTrail({ prefix }) {
  const steps = prefix.match(/[^/]*\/|[^/]+/g) ?? [];
  show($("trail"), link(placeOf({ prefix: "" }), "All blocks"),
    ...steps.flatMap((step, i) => [" › ", link(placeOf({ prefix: steps.slice(0, i + 1).join("") }), name(step))]));
}

let listed = "";

const showPage = latest(async (signal, place) => {
  const { prefix, pages } = place;
  const { blocks = [], next, failure } = await ask(address("v1/blocks", { prefix, after: pages.at(-1) ?? "", limit: pageSize }), { signal })
    .catch((failure) => ({ failure }));
  if (signal.aborted) return;
  show($("listing"), ...(failure ? [failure.message] : blocks.length ? ["Blocks, in the order of their ids"] : aboutEmptyPage(place)));
  if (failure && listed === placeOf({ prefix, pages })) return; // the old page is better than none
  if (!failure) showWelcome(place, blocks);
  listed = placeOf({ prefix, pages });
  const expiring = blocks.some((b) => b.expires);
  table($("blocks"), ["Id", "Size", "In", ...(expiring ? ["Expires"] : [])], blocks.map((b) => [
    link(placeOf({ ...place, id: b.id }), name(b.id)), bytes(b.size), b.tier, ...(expiring ? [b.expires ? when(b.expires) : "never"] : []),
  ]));
  show($("pages"), ...(pages.length ? [link(placeOf({ prefix, pages: pages.slice(0, -1) }), "‹ Previous")] : []),
    ...(next ? [link(placeOf({ prefix, pages: [...pages, next] }), "Next ›")] : []));
});

// partsOf returns the largest prefixes and then all the rest, so that the rows add up to the whole.
function partsOf(u) {
  const parts = u.prefixes.slice(0, pageSize).map((p) => ({ ...p, label: link(placeOf({ prefix: p.prefix }), name(p.prefix)) }));
  const rest = (figure) => parts.reduce((left, p) => left - p[figure], u[figure]), smaller = u.prefixes.length - parts.length + (u.omitted ?? 0);
  if (!parts.length || !rest("blocks")) return parts;
  const label = smaller ? `${number(smaller)} smaller ${smaller === 1 ? "prefix" : "prefixes"}, and other blocks` : "Other blocks";
  return [...parts, { label, bytes: rest("bytes"), blocks: rest("blocks") }];
}

// A sum goes through every id, so the next is due only after fifty times as long as it took.
let summed = { prefix: null, due: 0 };

const showUsage = latest(async (signal, { prefix }) => {
  if (prefix !== summed.prefix) {
    show($("total"), mayViewSome(prefix) ? "Counting…" : "");
    table($("usage"), [], []);
  }
  summed = { prefix, due: Infinity };
  const began = performance.now();
  const u = mayViewSome(prefix) ? await ask(address("v1/usage", { prefix }), { signal, patient: true }).catch((failure) => ({ failure })) : {};
  if (signal.aborted) return;
  summed.due = performance.now() + (u.failure ? 0 : 50 * (performance.now() - began));
  if (!u.prefixes) return show($("total"), u.failure?.message ?? "");
  show($("total"), `${bytes(u.bytes)} in ${count(u.blocks, "block")}${mayViewAll(prefix) ? "" : " that you may view"}`);
  table($("usage"), ["Prefix", "", "Size", "Blocks"], partsOf(u).map((p) =>
    [p.label, bar(u.bytes, [{ size: p.bytes, color: "blue" }]), bytes(p.bytes), number(p.blocks)]));
});

function refresh() {
  const place = here();
  if ($("prefix").value !== place.prefix) $("prefix").value = place.prefix;
  showTrail(place);
  if (place.prefix !== summed.prefix || performance.now() >= summed.due) showUsage(place);
  return Promise.all([showPage(place), showBlock(place, mayViewAll(place.id ?? ""))]);
}

let started = false;

// explore tells the card who is calling. The first time, it starts it.
export function explore(whoIsCalling) {
  caller = whoIsCalling;
  if (started) return;
  started = true;
  addEventListener("hashchange", () => {
    refresh();
    $("trail").scrollIntoView({ block: "nearest" });
  });
  $("prefix").oninput = () => {
    history.replaceState(null, "", placeOf({ prefix: $("prefix").value }));
    refresh();
  };
  addEventListener("visibilitychange", ifVisible(refresh));
  every(5000, ifVisible(refresh));
}
