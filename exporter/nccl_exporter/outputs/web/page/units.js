// Three significant digits, so that a crawling link does not round to zero.
export const digits = (value) => (value >= 99.95 ? value.toFixed(0) : value.toPrecision(3));

export const rateUnit = (rate) => (rate >= 1e9 ? ["GB/s", 1e9] : ["MB/s", 1e6]);

export function rate(value) {
  const [unit, scale] = rateUnit(value);
  return `${digits(value / scale)} ${unit}`;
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

export function moment(unixTime) {
  const time = new Date(unixTime * 1000);
  const today = time.toDateString() === new Date().toDateString();
  return today ? time.toLocaleTimeString() : time.toLocaleString();
}

export const natural = new Intl.Collator("en", { numeric: true }).compare;
