import { budget, bytes, chart, chartLength, count, element, table } from "./draw.js";

const $ = (id) => document.getElementById(id);

async function get(path) {
  // A page whose address has a password in it may not fetch relative to that.
  const reply = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(10000) });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error), { status: reply.status });
  return body;
}

// every runs work, and again a pause after it has ended, unless it returns false.
async function every(pause, work) {
  if (document.hidden || await work() !== false) setTimeout(every, pause, pause, work);
}

// verdict answers "why is my memory full?" in a sentence.
function verdict(s, transfers) {
  const used = `${bytes(s.memory_used)} of ${bytes(s.memory_limit)}`, top = s.arena.tasks?.[0];
  if (s.memory_used < 0.85 * s.memory_limit) return `There is room: ${used} is in use.`;
  const largest = Math.max(s.cached, transfers, s.arena.execution);
  if (largest === s.cached) {
    return `Full of cached blocks, as it should be: they hold ${bytes(s.cached)}, and the coldest make way when room is needed.`;
  } else if (largest === transfers) {
    return `Full of transfers: uploads in progress, and readers of decoded or replaced blocks, hold ${bytes(transfers)}.`;
  }
  return `Full of running work: tasks hold ${bytes(s.arena.execution)}${top ? `, and “${top.name}” the most` : ""}.`;
}

function showMemory(s) {
  const unsaved = Math.min(s.unsaved, s.cached), transfers = Math.max(s.arena.storage - s.cached, 0);
  const pools = (b) => ({ note: `${bytes(b.storage + b.execution)} of ${bytes(b.limit)}`, limit: b.limit, boundary: b.boundary,
    right: [{ name: "execution: tasks", size: b.execution, color: "orange" }] });
  $("verdict").textContent = verdict(s, transfers);
  budget($("arena"), { title: "Off-heap", ...pools(s.arena), left: [
    { name: "storage: blocks", size: s.cached - unsaved, color: "blue" },
    { name: "unsaved blocks", size: unsaved, color: "sky" },
    { name: "transfers", size: transfers, color: "green" },
  ] });
  $("heap").hidden = !s.heap.limit;
  budget($("heap"), { title: "Go heap", ...pools(s.heap), left: [{ name: "storage: values", size: s.heap.storage, color: "blue" }] });
  const holders = (b, name) => (b.tasks ?? []).slice(0, 10).map((t) => [t.name, name, bytes(t.held)]);
  table($("tasks"), ["Task", "Budget", "Holds"], [...holders(s.arena, "off-heap"), ...holders(s.heap, "Go heap")]);
}

function showDisk(s) {
  budget($("disk"), {
    title: `${bytes(s.disk_allocated)} allocated`, note: s.disk_limit ? `limit ${bytes(s.disk_limit)}` : "no limit",
    limit: s.disk_limit || s.disk_allocated, right: [], left: [
      { name: "blocks", size: s.disk_used, color: "blue" },
      { name: "set aside, or awaiting compaction", size: Math.max(s.disk_allocated - s.disk_used, 0), color: "sky" },
    ],
  });
  const state = (dir) => dir.error ? element("span", "bad", `${dir.path}: ${dir.error}`) : dir.path;
  table($("dirs"), ["Directory", "Allocated"], s.dirs.length > 1 || s.dirs[0]?.error ? s.dirs.map((dir) => [state(dir), bytes(dir.allocated)]) : []);
}

const samples = [];

function showRates(s) {
  samples.push({ ...s, at: performance.now() / 1000 });
  samples.splice(0, samples.length - chartLength - 1);
  const series = (name, color, figure) => ({ name, color,
    rates: samples.slice(1).map((now, i) => Math.max(figure(now) - figure(samples[i]), 0) / (now.at - samples[i].at)) });
  chart($("reads"), [series("memory", "blue", (s) => s.memory_hits), series("disk", "green", (s) => s.disk_hits),
    series("missed", "orange", (s) => s.misses)], count);
  chart($("traffic"), [series("out", "blue", (s) => s.server.sent + (s.spark?.bytes_sent ?? 0)), series("in", "green", (s) => s.server.received),
    series("to disk", "orange", (s) => s.disk_written)], bytes);
  chart($("moves"), [series("spilled", "blue", (s) => s.spills), series("reloaded", "green", (s) => s.reloads),
    series("evicted", "orange", (s) => s.evicted)], count);
}

every(1000, async () => {
  try {
    const s = await get("v1/status");
    $("summary").textContent = `${count(s.blocks)} blocks, ${count(s.memory_blocks)} in memory · index ${bytes(s.index_used)} · ${count(s.server.connections)} connections`;
    $("trouble").textContent = s.damaged ? `Blocks lost to damage: ${count(s.damaged)}` : "";
    [showMemory, showRates, showDisk].forEach((show) => show(s));
    if (s.spark) $("shuffle").textContent = `Applications: ${count(s.spark.apps)} · executors: ${count(s.spark.executors)} · served: ${bytes(s.spark.bytes_sent)}`;
    $("spark").hidden = !s.spark;
  } catch (error) {
    $("trouble").textContent = `These figures are out of date: ${error.message}`;
  }
});

every(2000, () => get("v1/cluster").then((c) => {
  const h = c.health, ill = c.error || h.short;
  $("cluster").hidden = false;
  $("health").className = ill ? "bad" : "";
  $("health").textContent = c.error ?? (h.checked === undefined ? "The replicas have not been checked yet." :
    `${h.short ? `${count(h.short)} of ${count(h.blocks)} blocks were short of replicas, and ${count(h.unreachable)} unreachable,` :
      `All ${count(h.blocks)} blocks had their replicas`} at ${new Date(h.checked).toLocaleTimeString()}.`);
  table($("nodes"), [`Nodes of ${c.cluster}`, "State", "Zone", "Replicas", "Memory", "Disk", "Free"], c.nodes.map((n) => n.live ? [
    n.name + (n.name === c.node ? " (this one)" : ""), n.draining ? "draining" : n.name === c.leader ? "leads repair" : "live", n.zone,
    count(n.replicas), `${bytes(n.memory_used)} of ${bytes(n.memory_limit)}`, bytes(n.disk_used), bytes(n.disk_free),
  ] : [n.name, element("span", "bad", "down"), "", "", "", "", ""]));
}, (error) => error.status !== 404));

// Counting an application's files is work for the daemon, and takes an admin.
every(15000, () => get("v1/spark/apps").then(({ apps }) => {
  table($("apps"), ["Application", "Executors", "Files", "Size", "Last active"],
    (apps ?? []).map((a) => [a.id, count(a.executors), count(a.files), bytes(a.bytes), new Date(a.active).toLocaleString()]));
}, (error) => !error.status || error.status >= 500));

let after = "", next = "", asked = 0;

async function showBlocks() {
  const mine = ++asked;
  const page = await get(`v1/blocks?${new URLSearchParams({ prefix: $("prefix").value, after, limit: 15 })}`).catch((error) => ({ blocks: [], error }));
  if (mine !== asked) return;
  const clustered = page.blocks.some((b) => b.nodes);
  table($("blocks"), ["Id", "Size", "Tier", "Expires", ...(clustered ? ["Nodes"] : [])], page.blocks.map((b) =>
    [b.id, bytes(b.size), b.tier, b.expires ? new Date(b.expires).toLocaleString() : "never", ...(clustered ? [b.nodes.join(", ")] : [])]));
  $("listing").textContent = page.error?.message ?? (page.blocks.length ? "" : "No blocks.");
  next = page.next;
  $("first").disabled = !after;
  $("next").disabled = !next;
}

const turnTo = (where) => () => { after = where(); showBlocks(); };
$("prefix").oninput = $("first").onclick = turnTo(() => "");
$("next").onclick = turnTo(() => next);
every(5000, showBlocks);
