// The cards that show the daemon's figures.

import { $, bar, budget, bytes, chart, chartSeconds, count, element, link, name, number, ofBytes, ofCounts, show, table, when } from "./draw.js";
import { placeOf } from "./place.js";

// verdict answers "why is my memory full?" in a sentence.
function verdict(s, transfers) {
  const largest = Math.max(s.cached, transfers, s.arena.execution), top = s.arena.tasks?.[0];
  if (s.memory_used < 0.85 * s.memory_limit) return "Memory fills as blocks are put and read.";
  if (largest === s.cached) return "Full of blocks, as it should be. The coldest make way.";
  if (largest === transfers) return "Full of uploads and downloads that are in progress.";
  return `Full of running tasks${top ? `, of which “${top.name}” holds the most` : ""}.`;
}

export function showMemory(s) {
  const unsaved = Math.min(s.unsaved, s.cached), transfers = Math.max(s.arena.storage - s.cached, 0);
  const tasks = (b) => b.execution ? [{ name: "tasks", size: b.execution, color: "orange" }] : [];
  budget($("arena"), { title: `${bytes(s.memory_used)} of ${bytes(s.memory_limit)}`, note: `and ${bytes(s.index_used)} of index`, limit: s.memory_limit, parts: [
    { name: "blocks", size: s.cached - unsaved, color: "blue" },
    { name: "not yet on disk", size: unsaved, color: "sky" },
    { name: "transfers", size: transfers, color: "green" }, ...tasks(s.arena),
  ] });
  show($("verdict"), verdict(s, transfers));
  $("heap").hidden = !s.heap.limit;
  budget($("heap"), { title: `${bytes(s.heap.storage + s.heap.execution)} of ${bytes(s.heap.limit)}`, note: "on the Go heap", limit: s.heap.limit,
    parts: [{ name: "values", size: s.heap.storage, color: "blue" }, ...tasks(s.heap)] });
  const holders = (b, where) => (b.tasks ?? []).slice(0, 10).map((t) => [name(t.name), bytes(t.held) + where]);
  table($("tasks"), ["Task", "Holds"], [...holders(s.arena, ""), ...holders(s.heap, " of heap")]);
}

// refused counts the puts that the disk or a quota has had no room for.
const refused = (s) => (s.quotas ?? []).reduce((sum, q) => sum + q.refused, s.refused);

export function showDisk(s) {
  budget($("disk"), {
    title: s.disk_limit ? `${bytes(s.disk_allocated)} of ${bytes(s.disk_limit)}` : `${bytes(s.disk_allocated)}, and ${bytes(s.disk_free)} free`,
    note: s.evict_when_full ? "evicts when full" : "refuses puts when full", limit: s.disk_limit || s.disk_allocated + s.disk_free, parts: [
      { name: "blocks", size: s.disk_used, color: "blue" },
      { name: "reserved or being freed", size: Math.max(s.disk_allocated - s.disk_used, 0), color: "sky" },
    ],
  });
  show($("dropped"), `Since the start: ${number(s.evicted)} evicted, ${number(s.expired)} expired, ${number(s.damaged)} damaged, ${count(refused(s), "put")} refused.`);
  const state = (dir) => dir.error ? element("span", "bad", "failing or missing") : "in use";
  table($("dirs"), ["Directory", "State", "Holds"],
    s.dirs.length > 1 || s.dirs[0]?.error ? s.dirs.map((dir) => [name(dir.path), state(dir), bytes(dir.allocated)]) : []);
}

export function showQuotas({ quotas = [] }) {
  $("teams").hidden = !quotas.length;
  table($("quotas"), ["Prefix", "", "Holds", "Blocks", "Hits", "Evicted", "Refused"], quotas.map((q) => [
    link(placeOf({ prefix: q.prefix }), name(q.prefix)),
    bar(q.size, [{ size: q.bytes, color: !q.evict && q.bytes > 0.9 * q.size ? "red" : "blue" }]),
    `${bytes(q.bytes)} of ${bytes(q.size)}`, number(q.blocks), q.hits + q.misses ? `${Math.round(100 * q.hits / (q.hits + q.misses))}%` : "no reads",
    number(q.evicted), number(q.refused),
  ]));
}

let samples = [];

export function showRates(s) {
  const now = performance.now() / 1000;
  samples = [...samples.filter((old) => now - old.at <= chartSeconds), { ...s, at: now }];
  const series = (name, color, figure) => ({ name, color, points: samples.slice(1).map((later, i) =>
    ({ age: now - later.at, rate: Math.max(figure(later) - figure(samples[i]), 0) / (later.at - samples[i].at) })) });
  chart($("reads"), [series("memory", "blue", (s) => s.memory_hits), series("disk", "green", (s) => s.disk_hits),
    series("missed", "orange", (s) => s.misses)], ofCounts);
  chart($("moves"), [series("put", "blue", (s) => s.puts), series("evicted", "orange", (s) => s.evicted),
    series("refused", "red", refused)], ofCounts);
  chart($("traffic"), [series("out", "blue", (s) => s.server.sent + (s.spark?.bytes_sent ?? 0)), series("in", "green", (s) => s.server.received),
    series("to disk", "orange", (s) => s.disk_written)], ofBytes);
}

export function showCluster(c) {
  const { blocks, short, checked } = c.health, { state, used, quota } = c.etcd;
  const replicas = !checked ? "The replicas have not been counted yet." : short ? `${number(short)} of ${count(blocks, "block")} lack replicas.` :
    `No replica is missing. The last count, at ${new Date(checked).toLocaleTimeString()}, found ${count(blocks, "block")}.`;
  const etcd = state === "down" ? "etcd is down, so this is what was last known." : `etcd is ${state}${quota ? `, and uses ${bytes(used)} of ${bytes(quota)}` : ""}.`;
  $("cluster").hidden = false;
  show($("health"), element("span", short ? "bad" : "", replicas), " ", element("span", state === "up" ? "" : "bad", etcd));
  table($("nodes"), [`Nodes of the cluster “${c.cluster}”`, "State", "Zone", "Replicas", "Memory", "Disk", "Free"], c.nodes.map((n) => [
    name(n.name + (n.name === c.node ? " (this one)" : "")), ...(n.live ? [
      n.draining ? "draining" : "up", n.zone, number(n.replicas), `${bytes(n.memory_used)} of ${bytes(n.memory_limit)}`, bytes(n.disk_used), bytes(n.disk_free),
    ] : [element("span", "bad", n.away ? "away" : "down"), "", "", "", "", ""]),
  ]));
}

export function showSpark({ spark }, caller) {
  $("spark").hidden = !spark;
  if (!spark) return;
  // These two counts leave out the applications that use the plugin, so a zero would mislead.
  const service = spark.apps ? ` The shuffle service knows ${count(spark.apps, "application")} and ${count(spark.executors, "executor")}.` : "";
  show($("shuffle"), `Spark has fetched ${bytes(spark.bytes_sent)} since the start.${service}`, caller.admin ? "" : " Only an admin sees the applications.");
}

export function showApps({ apps, failure }) {
  if (failure) return show($("uncounted"), `The applications cannot be listed. ${failure.message}`);
  show($("uncounted"), ...apps.filter((a) => a.error).flatMap((a) => ["Some files of ", name(a.id), ` are not counted: ${a.error}. `]));
  table($("apps"), ["Application", "Uses", "Holds", "Size", "Last active"], apps.map((a) => [
    name(a.id), a.run ? "the plugin" : `the service, with ${count(a.executors, "executor")}`, count(a.files, a.run ? "map output" : "file"), bytes(a.bytes), when(a.active),
  ]));
}
