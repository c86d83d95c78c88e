// The page's headline, and the timers that keep all cards up to date.

import { showApps, showCluster, showDisk, showMemory, showQuotas, showRates, showSpark } from "./cards.js";
import { address, ask, every, Failure, ifVisible } from "./daemon.js";
import { $, count, element, marking, number, show } from "./draw.js";
import { explore } from "./explorer.js";

const withWholeFlags = (text) => marking(text, /(--[a-z][a-z-]*)/, (flag) => element("span", "flag", flag));
const words = ({ what, remedy, button = "" }) => [element("b", "", what), ...withWholeFlags(remedy), button];

// showProblems makes the first, which is the worst, the headline.
function showProblems([worst = { severity: "fine", what: "Nothing is wrong.", remedy: "" }, ...others]) {
  $("headline").className = worst.severity;
  show($("headline"), ...words(worst));
  show($("problems"), ...others.map((problem) => element("li", problem.severity, ...words(problem))));
  document.title = worst.severity === "critical" ? "⚠ blockd" : "blockd";
}

let lastHeard;

function showOutage(failure) {
  const age = lastHeard ? ` The figures below are from ${lastHeard.toLocaleTimeString()}.` : "";
  const problem = { severity: "critical", what: failure.message };
  if (failure.status !== 401) return showProblems([{ ...problem, remedy: `Check that it runs, and read its log. This page keeps trying.${age}` }]);
  const button = Object.assign(element("button", "", "Sign in again"), { onclick: () => location.reload() });
  showProblems([{ ...problem, remedy: `The daemon no longer accepts your token or certificate.${age} `, button }]);
  show($("caller"), "Signed out");
}

function showCaller({ user, admin }) {
  show($("caller"), ...(user ? ["Signed in as ", element("b", "", user), admin ? ", an admin" : ""] : ["No sign-in: whoever can connect may do anything"]));
}

let watchingApps = false;

// This goes on while the page is hidden, because the title of its tab tells of trouble.
every(1000, async () => {
  try {
    const [s, caller] = await Promise.all([ask(address("v1/status")), ask(address("v1/caller"))]);
    lastHeard = new Date();
    show($("summary"), `${count(s.blocks, "block")}, ${number(Math.min(s.memory_blocks, s.blocks))} in memory`,
      element("span", "in-cluster", " on this node"), ` · ${count(s.server.connections, "connection")}`);
    showProblems(s.problems);
    showCaller(caller);
    [showMemory, showDisk, showRates, showQuotas, showSpark].forEach((card) => card(s, caller));
    explore(caller);
    if (s.spark && caller.admin && !watchingApps) { // Counting their files is work for the daemon.
      watchingApps = true;
      every(15000, ifVisible(() => ask(address("v1/spark/apps")).then(showApps, (failure) => showApps({ failure }))));
    }
    document.querySelector("main").className = "";
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    showOutage(error);
    document.querySelector("main").className = "stale";
  }
});

every(2000, ifVisible(() => ask(address("v1/cluster")).then(showCluster, (failure) => failure.status !== 404)));
