// Fetches the API and keeps the page current. It only reads: nothing here starts a probe.
import { grid } from "./grid.js";
import { heatmap } from "./heatmap.js";
import * as panels from "./panels.js";
import { moment } from "./units.js";

const EVERY_MS = 10_000;
// The cluster's matrix costs a call to every peer, so in a large one it waits for the button.
const MOST_NODES_POLLED = 24;

const part = (id) => document.getElementById(id);
const shown = new Map();
let cluster = null;
let lastAnswer = null;

async function get(path, seconds) {
  // Relative, to work behind a proxy's prefix; and fetch refuses a base that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(seconds * 1000) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

// Leaving an unchanged part alone keeps the reader's selection and scroll position.
function show(id, data, build) {
  const text = JSON.stringify(data);
  if (shown.get(id) !== text) part(id).replaceChildren(...build(data));
  shown.set(id, text);
}

async function refreshNode() {
  try {
    const [status, sessions, matrix] = await Promise.all(
      ["api/v1/status", "logs", "api/v1/matrix"].map((path) => get(path, 10)),
    );
    showNode(status, sessions, matrix);
    lastAnswer = Date.now() / 1000;
    showError("");
  } catch (error) {
    const age = lastAnswer ? ` What is shown is from ${moment(lastAnswer)}.` : "";
    showError(`The exporter does not answer (${error.message}).${age}`);
    Object.assign(part("status"), panels.badge("unknown"));
  }
}

function showError(text) {
  Object.assign(part("error"), { textContent: text, hidden: !text });
  document.body.classList.toggle("stale", Boolean(text));
}

function showNode(status, sessions, matrix) {
  document.title = `${status.node} · nccl-exporter`;
  part("node").textContent = status.node;
  Object.assign(part("status"), panels.badge(status.status));
  for (const id of ["notices", "facts", "findings", "inventory"]) show(id, status, panels[id]);
  const opened = new Set([...document.querySelectorAll("details[open]")].map((open) => open.id));
  show("sessions", sessions, (list) => panels.sessions(list, opened));
  const links = matrix.links.filter((link) => link.src_node === link.dst_node);
  const names = status.devices.map((device) => device.name);
  show("devices", [links, names], () => {
    const devices = grid(links, names, (link) => [link.src_device, link.dst_device]);
    return heatmap(devices, "No link between this node's devices has been measured.");
  });
}

async function refreshCluster() {
  part("refresh").disabled = true;
  try {
    const { links, nodes, unreachable, not_asked: notAsked } = await get("api/v1/matrix?scope=cluster", 120);
    const between = links.filter((link) => link.src_node !== link.dst_node);
    cluster = grid(between, nodes, (link) => [link.src_node, link.dst_node]);
    part("cluster").replaceChildren(...heatmap(cluster, "No link between nodes has been measured."));
    const more = unreachable.length > 5 ? ` and ${unreachable.length - 5} more` : "";
    const silent = unreachable.length ? ` No answer from ${unreachable.slice(0, 5).join(", ")}${more}.` : "";
    const rest = notAsked ? ` ${notAsked} more peers were not asked; Prometheus has them all.` : "";
    const rails = cluster.cells.length ? "A cell is its slowest rail. " : "";
    part("cluster-note").textContent = `${rails}Read at ${moment(Date.now() / 1000)}.${silent}${rest}`;
  } catch (error) {
    cluster = null;
    part("cluster").replaceChildren();
    part("cluster-note").textContent = `The cluster's matrix could not be read (${error.message}).`;
  }
  part("refresh").disabled = false;
}

function poll(refresh, wanted) {
  const tick = async () => {
    if (!document.hidden && wanted()) await refresh();
    setTimeout(tick, EVERY_MS);
  };
  refresh().then(() => setTimeout(tick, EVERY_MS));
}

part("refresh").addEventListener("click", refreshCluster);
poll(refreshNode, () => true);
poll(refreshCluster, () => !cluster || cluster.labels.length <= MOST_NODES_POLLED);
