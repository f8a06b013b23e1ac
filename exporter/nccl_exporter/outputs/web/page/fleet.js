// What is wrong in the fleet. Each exported function returns the elements of one part.
import { element, facts, folded, keyed, note, notice, span } from "./elements.js";
import { isShared, look, nodeLink, partKey, partName } from "./names.js";
import { age, ago, count, moment, natural, ordinal, reading, words } from "./units.js";

const FINDINGS_SHOWN = 5;
const LINES_SHOWN = 4;
const NAMES_SHOWN = 3;

const having = (status, view) => [...view.nodes].filter(([, node]) => node.status === status);

// The fleet is called healthy only if every node has just said so, and no cell is red.
export function headline(view) {
  const { fleet, nodes, redCells } = view;
  const unsure = nodes.size - having("healthy", view).length + fleet.not_asked;
  if (view.gone) return ["unknown", "No current answer"];
  if (fleet.findings.length) return ["degraded", count(fleet.findings.length, "finding")];
  if (view.partial) return ["unknown", "The fleet is not known"];
  const doubts = [unsure && `${count(unsure, "node")} unknown`, redCells && `${count(redCells, "bad reading")} being retested`];
  if (unsure || redCells) return ["unknown", `No finding, but ${doubts.filter(Boolean).join(" and ")}`];
  return ["healthy", nodes.size === 1 ? "The only node is healthy" : `All ${nodes.size} nodes are healthy`];
}

export function verdict(view) {
  const [status, text] = headline(view);
  const counts = ["degraded", "unknown", "healthy"].map((each) => [having(each, view).length, each]);
  const said = [...counts, [view.fleet.not_asked, "not asked"]].filter(([number]) => number);
  const tally = view.partial || view.gone || status === "healthy" ? "" : `Nodes: ${said.map((each) => each.join(" ")).join(", ")}`;
  const { className, sign } = look(status);
  return [
    element("p", { className: `verdict ${className}` }, element("strong", {}, `${sign} ${text}`), " ", span("", tally)),
    view.partial && notice(`${view.partial} Only this node's findings are shown.`, "calm"),
    view.fleet.not_asked > 0 && note("One exporter asks only so many peers. For all of them, run nccl-exporter status with Prometheus's URL."),
    text.includes("retested") && note("A bad reading becomes a finding once retests confirm it, and they wait for free GPUs. Its cell stays until those two nodes measure again."),
  ];
}

export function leaveOut({ fleet }) {
  const copy = element("button", { type: "button" }, "Copy");
  return fleet.exclude_hostlist ? [element("b", {}, "Leave out:"), element("code", {}, fleet.exclude_hostlist), copy] : [];
}

export function matches({ filter, nodes, fleet }) {
  const share = (all, wanted, noun) => `${all.filter(wanted).length} of ${count(all.length, noun)}`;
  return [filter.active && `${share([...nodes.keys()], filter.node, "node")} and ${share(fleet.findings, filter.part, "finding")} match.`];
}

export const repeats = (times) => times > 1 && span("badge low", `${ordinal(times)} time in 30 days`);

export function card(finding, view) {
  const part = partName(finding, (name) => nodeLink(name, view));
  const title = element(
    "h3",
    {},
    span("part", ...part),
    " ",
    span("what", `${words(finding.component)}: ${words(finding.reason)}`),
    " ",
    repeats(finding.times_raised),
    view.nodes.get(finding.node)?.last_known && span("badge unknown", "last known; the node no longer answers"),
  );
  const told = facts({
    Action: finding.action && element("strong", {}, words(finding.action)),
    Cause: words(finding.cause || "unknown"),
    Since: finding.since && `${moment(finding.since)} (${ago(finding.since, view.now)})`,
    Measured: reading(finding),
    "Seen by": isShared(finding) && nodeLink(finding.node, view),
  });
  const evidence = element("p", { className: "evidence" }, finding.evidence);
  return keyed([...partKey(finding), finding.reason], element("article", {}, title, told, evidence));
}

// A shared part slows many nodes, so it comes first and is never folded away. Then come the newest.
export function findings(view) {
  const order = (a, b) => isShared(b) - isShared(a) || (b.since ?? 0) - (a.since ?? 0) || natural(a.node, b.node);
  const sorted = view.fleet.findings.filter(view.filter.part).sort(order);
  const shown = sorted.filter(isShared).length + FINDINGS_SHOWN;
  return folded(sorted.map((each) => card(each, view)), shown, count(sorted.length - shown, "older finding"));
}

export const unknown = (view) => byReason("Unknown", having("unknown", view), view);

// These have a status from their last readings, and are busy or paused now.
export const waiting = (view) => byReason("Not measuring now", [...view.nodes].filter(([, node]) => node.why && node.status !== "unknown"), view);

// In a busy fleet most nodes have one reason, so the rare reasons come first.
function byReason(title, all, view) {
  const nodes = all.filter(([name]) => view.filter.node(name)).sort(([a], [b]) => natural(a, b));
  if (!nodes.length || view.partial) return [];
  const byWhy = new Map();
  for (const [name, { why, last_success: last }] of nodes) {
    const evidence = span("note", last ? ` (evidence ${age(view.now - last)} old)` : "");
    byWhy.set(why, [...(byWhy.get(why) ?? []), keyed(name, span("name", nodeLink(name, view), evidence))]);
  }
  const reasons = [...byWhy].sort((a, b) => a[1].length - b[1].length);
  const groups = reasons.map(([why, names]) => {
    const list = element("div", { className: "names" }, ...folded(names, NAMES_SHOWN, count(names.length - NAMES_SHOWN, "more node")));
    return keyed(why, element("div", { className: "entry" }, element("p", {}, why || "No reason was given."), list));
  });
  const rest = reasons.slice(LINES_SHOWN);
  const label = `${count(rest.flatMap(([, names]) => names).length, "more node")}, for ${count(rest.length, "other reason")}`;
  return [element("h2", {}, `${title}: ${count(nodes.length, "node")}`), ...folded(groups, LINES_SHOWN, label)];
}

export function acceptances(view) {
  const entries = view.fleet.acceptances.filter(view.filter.part).map((each) => {
    const part = span("name", ...partName(each, (name) => nodeLink(name, view)));
    // Its `reason` is the operator's text, so only the size of a figure tells seconds from a rate.
    const figures = reading({ ...each, reason: each.measured < 1000 ? "high_latency" : "slow" });
    const when = [each.time && moment(each.time), figures].filter(Boolean).join("; ");
    const reason = element("p", {}, each.reason ? element("q", {}, each.reason) : "No reason was given.");
    return keyed(partKey(each), element("div", { className: "entry" }, part, " ", span("note", when), reason));
  });
  return entries.length ? [element("h2", {}, "Accepted as intended"), ...folded(entries, LINES_SHOWN)] : [];
}
