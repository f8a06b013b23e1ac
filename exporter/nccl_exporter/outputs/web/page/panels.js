// The parts of the page that are text. Each function returns the elements of one part.
import { element, note, table } from "./elements.js";
import { digits, moment, natural, rate, seconds } from "./units.js";

const STATES = { healthy: ["fine", "✓"], degraded: ["slow", "▼"], unknown: ["unmeasured", "?"] };
const RESULTS = { success: ["fine", "✓"], preempted: ["unmeasured", "↷"] };

const words = (name) => name.replaceAll("_", " ");

export function badge(status) {
  const [className, sign] = STATES[status] ?? STATES.unknown;
  return { className, textContent: `${sign} ${status}` };
}

export function notices(status) {
  const notice = (text, className = "notice calm") => element("p", { className }, text);
  const problems = Object.entries(status.problems ?? {});
  const repeated = problems.some(([, detail]) => detail === status.problem);
  return [
    status.problem && !repeated && notice(`Cannot probe: ${status.problem}`, "notice"),
    ...problems.map(([name, detail]) => notice(`The exporter cannot measure (${name}): ${detail}`, "notice")),
    status.state_problem && notice(`Results and baselines are not stored: ${status.state_problem}`, "notice"),
    status.congested && notice(`The uplink of zone ${status.zone} is congested. That is no fault of this node.`),
    status.paused && notice("Paused. Nothing is probed until nccl-exporter resume."),
    status.busy && notice(`Busy (${status.busy_reason}). Findings stand until a new measurement clears them.`),
  ].filter(Boolean);
}

export function facts(status) {
  const partners = status.peers.filter((peer) => peer.role === "partner").length;
  return Object.entries({
    "Last success": status.last_success ? moment(status.last_success) : "never",
    Zone: status.zone,
    Backend: status.backend,
    Devices: `${status.devices.length}`,
    Peers: `${status.known_peers} known, ${partners} ${partners === 1 ? "partner" : "partners"}`,
    Exporter: status.version,
    torch: status.torch_version,
    NCCL: status.nccl_version,
    Driver: status.driver_version,
  })
    .filter(([, value]) => value)
    .map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
}

function culprit(finding) {
  const end = (...parts) => parts.filter(Boolean).join("/");
  const shared = { switch: end(finding.zone, finding.device), zone: finding.zone, fleet: "all nodes" };
  if (finding.component in shared) return shared[finding.component];
  const own = end(finding.node, finding.device) + (finding.nic ? ` (${finding.nic})` : "");
  return finding.component === "link" ? `${end(finding.peer_node, finding.peer_device)} → ${own}` : own;
}

export function findings(status) {
  if (!status.findings.length) {
    return [note(status.status === "healthy" ? "None." : "None, but there is not enough evidence to call this node healthy.")];
  }
  const rows = status.findings.map((finding) => {
    const unit = finding.reason === "high_latency" ? seconds : rate;
    const [measured, expected] = [finding.measured, finding.expected].map((v) => (v === null ? "" : unit(v)));
    const name = element("strong", {}, culprit(finding));
    const remedy = [moment(finding.since), words(finding.cause), words(finding.action)];
    return [name, finding.component, words(finding.reason), measured, expected, ...remedy];
  });
  const heads = ["At fault", "Component", "Reason", "Measured", "Expected", "Since", "Cause", "Action"];
  const list = table(heads, rows);
  [...list.tBodies[0].rows].forEach((row, i) => {
    const evidence = element("td", { colSpan: heads.length }, element("p", {}, status.findings[i].evidence));
    row.after(element("tr", { className: "evidence" }, evidence));
  });
  return [list, ...status.changes.map((change) => note(`Before this: ${change}`))];
}

export function sessions(list, opened) {
  if (!list.length) return [note("None yet.")];
  return list.map((session) => {
    const [state, sign] = RESULTS[session.result] ?? ["slow", "✕"];
    const span = (text, className = "") => element("span", { className }, text);
    const summary = element(
      "summary",
      {},
      span(moment(session.time)),
      span(`${sign} ${session.result}`, `result ${state}`),
      span(session.peer_node ? `pair with ${session.peer_node}` : session.scope, "scope"),
      span(`${digits(session.seconds)} s`),
      span(`${session.readings} readings`),
      span(session.probes.join(", ")),
    );
    const text = [`${session.backend} on ${session.devices.join(", ")}`, session.error, session.log];
    const id = `session-${session.time}`;
    return element("details", { id, open: opened.has(id) }, summary, element("pre", {}, text.filter(Boolean).join("\n\n")));
  });
}

export function inventory(status) {
  const gpus = status.devices.filter((device) => device.uuid);
  const peers = [...status.peers].sort((a, b) => natural(a.node, b.node));
  const declines = Object.entries(status.declines).filter(([, count]) => count);
  return [
    gpus.length
      ? table(["Device", "Model", "PCI bus", "UUID"], gpus.map((d) => [d.name, d.model, d.pci_bus_id, d.uuid]))
      : note(`Devices: ${status.devices.map((device) => device.name).join(", ") || "none"}`),
    peers.length
      ? table(["Peer", "Zone", "Address", "Role"], peers.map((p) => [p.node, p.zone, p.address, p.role]))
      : note("No partner."),
    declines.length && note(`Declined offers: ${declines.map(([why, count]) => `${words(why)} ${count}`).join(", ")}`),
  ].filter(Boolean);
}
