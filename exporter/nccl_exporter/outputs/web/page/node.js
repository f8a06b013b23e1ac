// What this node says of itself. Each function returns the elements of one part.
import { element, facts, folded, keyed, note, notice, span, table } from "./elements.js";
import { nodeLink } from "./names.js";
import { ago, count, digits, moment, natural, words } from "./units.js";

const RESULTS = { success: ["fine", "✓"], preempted: ["unmeasured", "↷"] };
const SESSIONS_SHOWN = 6;

export function notices(status) {
  const problems = Object.entries(status.problems);
  const repeated = problems.some(([, detail]) => detail === status.problem);
  return [
    status.problem && !repeated && notice(`Cannot probe: ${status.problem}`),
    ...problems.map(([name, detail]) => notice(`The exporter cannot measure (${words(name)}): ${detail}`)),
    status.state_problem && notice(`Results and baselines are not stored: ${status.state_problem}`),
    status.congested && notice(`The uplink of zone ${status.zone} is congested. That is no fault of this node.`, "calm"),
    status.why && notice(status.why, "calm"),
    ...(status.findings.length ? status.changes : []).map((change) => notice(`Before its findings: ${change}`, "calm")),
  ];
}

export function lastMeasured(status, view) {
  const when = (time) => (time ? ago(time, view.now) : "never");
  const { node, pair } = status.last_successes;
  return [facts({ "Measured within the node": when(node), "Measured with a peer": when(pair) })];
}

export function sessions(list, view) {
  if (!list.length) return [note("None yet.")];
  const entries = list.map((session) => {
    const [state, sign] = RESULTS[session.result] ?? ["slow", "✕"];
    const summary = element(
      "summary",
      {},
      span("", moment(session.time)),
      span(`result ${state}`, `${sign} ${words(session.result)}`),
      span("scope", ...(session.peer_node ? [`${session.scope} with `, nodeLink(session.peer_node, view)] : [session.scope])),
      span("", `${digits(session.seconds)} s`),
      span("", count(session.readings, "reading")),
      span("", session.probes.join(", ")),
    );
    const text = [`${session.backend} on ${session.devices.join(", ")}`, session.error, session.log];
    return keyed(session.time, element("details", {}, summary, element("pre", {}, text.filter(Boolean).join("\n\n"))));
  });
  return folded(entries, SESSIONS_SHOWN);
}

export function inventory(status, view) {
  const gpus = status.devices.filter((device) => device.uuid);
  const peers = [...status.peers].sort((a, b) => natural(a.node, b.node));
  const partners = peers.filter((peer) => peer.role === "partner").length;
  const declines = Object.entries(status.declines).filter(([, times]) => times);
  const scrolled = (heads, rows) => element("div", { className: "scroll" }, table(heads, rows));
  return [
    facts({
      Zone: status.zone,
      "NVLink domain": status.nvlink_domain,
      Backend: status.backend,
      Devices: gpus.length ? `${gpus.length}` : status.devices.map((device) => device.name).join(", ") || "none",
      Peers: `${status.known_peers} known, ${count(partners, "partner")}`,
      Exporter: status.version,
      torch: status.torch_version,
      NCCL: status.nccl_version,
      Driver: status.driver_version,
    }),
    gpus.length && scrolled(["Device", "Model", "PCI bus", "UUID"], gpus.map((d) => [d.name, d.model, d.pci_bus_id, d.uuid])),
    peers.length && scrolled(["Peer", "Zone", "Address", "Role"], peers.map((p) => [nodeLink(p.node, view), p.zone, p.address, p.role])),
    declines.length && note(`Declined offers: ${declines.map(([why, times]) => `${words(why)} ${times}`).join(", ")}`),
  ];
}
