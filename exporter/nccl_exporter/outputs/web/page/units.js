// Three significant digits, so that a crawling link does not round to zero.
export const digits = (value) => (value >= 99.95 ? value.toFixed(0) : value.toPrecision(3));

export const rateUnit = (rate) => (rate >= 1e9 ? ["GB/s", 1e9] : ["MB/s", 1e6]);

export function rate(value) {
  const [unit, scale] = rateUnit(value);
  return `${digits(value / scale)}\u00a0${unit}`;
}

export function seconds(value) {
  if (value < 1e-3) return `${digits(value * 1e6)} µs`;
  return value < 1 ? `${digits(value * 1e3)} ms` : `${digits(value)} s`;
}

export function size(bytes) {
  const units = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
  const [unit, scale] = units.find(([, scale]) => bytes % scale === 0);
  return `${bytes / scale} ${unit}`;
}

// A finding's or an event's reading, beside what it should have been.
export function reading({ reason, measured, expected }) {
  const unit = reason === "high_latency" ? seconds : rate;
  const parts = [measured != null && unit(measured), expected != null && `expected ${unit(expected)}`];
  return parts.filter(Boolean).join(", ");
}

// In the reader's time zone, with the date unless it is today.
export function moment(unixTime) {
  const time = new Date(unixTime * 1000);
  const today = time.toDateString() === new Date().toDateString();
  return time.toLocaleString(undefined, today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

// The largest unit of which there are two, as in `nccl-exporter matrix`.
export function age(elapsed) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, length] = units.find(([, length]) => elapsed >= 2 * length) ?? ["s", 1];
  return `${Math.max(0, Math.floor(elapsed / length))}\u00a0${unit}`;
}

export const ago = (unixTime, now) => `${age(now - unixTime)} ago`;

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function ordinal(number) {
  const rule = new Intl.PluralRules("en", { type: "ordinal" }).select(number);
  return number + ({ one: "st", two: "nd", few: "rd" }[rule] ?? "th");
}

const CAPITALS = /\b(nic|gpu|mtu|rdma|p2p)\b/g;

// A label value, such as `pcie_width`, as people write it.
export function words(name) {
  const text = name.replaceAll("_", " ").replace(CAPITALS, (word) => word.toUpperCase());
  return text.replace("pcie", "PCIe").replace("nvlink", "NVLink").replace("gpudirect", "GPUDirect");
}

export const natural = new Intl.Collator("en", { numeric: true }).compare;
