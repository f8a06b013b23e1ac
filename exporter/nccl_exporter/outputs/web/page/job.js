// This node's jobs, and the report on one job. Each exported function returns the elements of one part.
import { element, facts, folded, keyed, note, notice, span, table } from "./elements.js";
import { card } from "./fleet.js";
import { nodeLink } from "./names.js";
import { ago, count, moment, natural, rate, words } from "./units.js";

const SHOWN = 4;
const NAMES_SHOWN = 16;

export const jobAddress = (id) => `#${new URLSearchParams({ job: id })}`;

export function running(status) {
  const entry = ({ id, suspected }) =>
    span("name", element("a", { href: jobAddress(id) }, id), " ", ...suspected.map((reason) => span("badge low", words(reason))));
  return [status.jobs.length ? element("p", {}, span("note", "On this node: "), ...status.jobs.map(entry)) : note("None runs on this node.")];
}

function suspectCard(suspect, view) {
  const place = [suspect.device, suspect.nic].filter(Boolean).join(" ");
  const title = element(
    "h3",
    {},
    span("part", nodeLink(suspect.node, view), ` ${place}, rank ${suspect.rank}`),
    " ",
    span("what", `suspect: ${words(suspect.reason)}`),
  );
  const when = (time) => time && `${moment(time)} (${ago(time, view.now)})`;
  const told = facts({ Since: when(suspect.since), Until: when(suspect.until) });
  const made = element("article", { className: "suspect" }, title, told, element("p", { className: "evidence" }, suspect.evidence));
  return keyed([suspect.node, suspect.rank, suspect.reason, suspect.since], made);
}

export function report({ answer: job, error }, view) {
  if (error === "HTTP 400") return [notice("Give a Slurm job's number, or NAMESPACE/NAME of a pod or of its workload.")];
  const stale = error && notice(`This could not be renewed (${error}).`);
  if (!job) return [stale || note("Asking the nodes…")];
  const unseen = job.unseen.map((sentence) => notice(sentence, "calm"));
  if (!job.started) return [stale, ...unseen];
  const nodes = Object.entries(job.nodes).sort(([a], [b]) => natural(a, b));
  const profiled = nodes.some(([, node]) => node.profiled);
  const found = [profiled && count(job.suspects.length, "suspect"), count(job.findings.length, "finding")].filter(Boolean);
  const names = nodes.map(([name, node]) => keyed(name, span("name", nodeLink(name, view), span("note", ` ${count(node.devices.length, "device")} ${node.pods.join(" ")}`))));
  const end = (node, device) => span("", nodeLink(node, view), ` ${device}`);
  const links = job.slowest_links.map((each) => [end(each.src_node, each.src_device), end(each.dst_node, each.dst_device), rate(each.rate)]);
  const section = (title, items) => items.length && element("div", {}, title && element("h4", {}, title), ...folded(items, SHOWN));
  return [
    stale,
    element("h3", {}, `Job ${job.id} ${job.ended ? "has ended" : "is running"}: ${found.join(", ")}`),
    facts({ Started: moment(job.started), Ended: job.ended && moment(job.ended), Nodes: `${nodes.length}` }),
    element("div", { className: "names" }, ...folded(names, NAMES_SHOWN)),
    ...unseen,
    section("", job.suspects.map((each) => suspectCard(each, view))),
    section("Findings on its nodes during its run", job.findings.map((each) => card(each, view))),
    section("Suspected earlier", job.cleared_suspects.map((each) => suspectCard(each, view))),
    section("Slowest links", links.length ? [element("div", { className: "scroll" }, table(["From", "To", "On the wire"], links))] : []),
  ];
}
