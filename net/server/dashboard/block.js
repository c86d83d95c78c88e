// The panel of the block that is open.

import { address, ask, latest } from "./daemon.js";
import { $, count, element, link, name, show, when } from "./draw.js";
import { placeOf } from "./place.js";

const textSize = 2048, hexSize = 256;

// preview shows the start of a block as text if it is text, and otherwise in hex.
function preview(data, size) {
  const text = new TextDecoder().decode(data, { stream: data.length < size }), isText = !/[\0-\x08\x0e-\x1f\ufffd]/.test(text);
  const shown = isText ? data : data.slice(0, hexSize);
  const what = shown.length < size ? `The first ${count(shown.length, "byte")}` : "The whole block";
  return [element("p", "", `${what}${isText ? "" : ", in hex"}:`),
    element("pre", "", isText ? text : [...shown].map((byte) => byte.toString(16).padStart(2, "0")).join(" "))];
}

// Each version is read once, or an open panel would keep its block from going cold.
let fetched = {};

async function startOf({ id, version }, signal) {
  if (fetched.id !== id || fetched.version !== version) {
    const data = await ask(address("v1/download", { id }), { signal, headers: { Range: `bytes=0-${textSize - 1}` }, read: (reply) => reply.arrayBuffer() });
    fetched = { id, version, data: new Uint8Array(data) };
  }
  return fetched.data;
}

const trouble = (failure) => [element("p", "bad", failure.message)];

async function describe(id, signal) {
  const [b] = (await ask(address("v1/blocks", { prefix: id, limit: 1 }), { signal })).blocks;
  if (b?.id !== id) return [element("p", "", "There is no such block. It may have been deleted or evicted, or have expired.")];
  const facts = [count(b.size, "byte"), b.tier === "disk" ? "on disk" : "in memory", `version ${b.version}`,
    b.expires ? `expires ${when(b.expires)}` : "never expires", ...(b.nodes ? [`held by ${b.nodes.join(", ")}`] : [])];
  const start = b.size ? await startOf(b, signal).then((data) => preview(data, b.size), trouble) : [];
  return [element("p", "quiet", facts.join(" · ")), ...start,
    element("nav", "", Object.assign(link(address("v1/download", { id }), "Download"), { download: "" }))];
}

let opened = null;

export const showBlock = latest(async (signal, place, allowed) => {
  const details = place.id && (allowed ? await describe(place.id, signal).catch(trouble) : [element("p", "", "You may not view this block.")]);
  if (signal.aborted) return;
  $("block").hidden = !details;
  if (details) show($("block"), element("div", "caption", element("b", "", name(place.id)), link(placeOf({ ...place, id: null }), "Close")), ...details);
  if (place.id !== opened) $("block").scrollIntoView({ block: "nearest" });
  opened = place.id;
});
