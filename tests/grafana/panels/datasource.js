// Asks a real Prometheus, and shapes its answers as Grafana's Prometheus data source does.
import { FieldType } from "@grafana/data";

export class Datasource {
  constructor(url, range) {
    this.url = url;
    this.start = Math.floor(range.from.valueOf() / 1000);
    this.end = range.to.valueOf() / 1000;
  }

  async ask(path, parameters) {
    const reply = await fetch(`${this.url}/api/v1/${path}?${new URLSearchParams(parameters)}`);
    const body = await reply.json();
    if (body.status !== "success") {
      throw new Error(`${body.error} in ${JSON.stringify(parameters)}`);
    }
    return body.data;
  }

  async instant(query) {
    return (await this.ask("query", { query, time: this.end })).result;
  }

  async choices(query) {
    const [, metric, label] = query.match(/^label_values\((.+), (\w+)\)$/s) ?? [];
    if (label) {
      const { start, end } = this;
      return this.ask(`label/${label}/values`, { "match[]": metric, start, end });
    }
    const [, expr] = query.match(/^query_result\((.+)\)$/s);
    return (await this.instant(expr)).map(({ metric, value: [time, value] }) => {
      const labels = Object.entries(metric).map(([name, text]) => `${name}="${text}"`);
      return `{${labels.join(",")}} ${value} ${time * 1000}`;
    });
  }

  async frames(target, written, alone) {
    const { refId } = target;
    const query = written.replaceAll("$__range", `${Math.round(this.end - this.start)}s`).replaceAll("$__rate_interval", "1m");
    if (target.format === "table") {
      return [table(await this.instant(query), refId, alone ? "Value" : `Value #${refId}`)];
    }
    const { start, end } = this;
    const step = Math.max(1, Math.round((end - start) / 300));
    const result = target.instant
      ? await this.instant(query)
      : (await this.ask("query_range", { query, start, end, step })).result;
    return result.map(({ metric, value, values = [value] }) => {
      const legend = target.legendFormat?.replace(/{{(\w+)}}/g, (_, name) => metric[name] ?? "");
      const fields = [
        field("Time", FieldType.time, values.map(([time]) => time * 1000), { interval: step * 1000 }),
        field("Value", FieldType.number, values.map(number), { displayNameFromDS: legend }),
      ];
      return { refId, fields, length: values.length };
    });
  }
}

const field = (name, type, values, config = {}) => ({ name, type, values, config });
const number = ([, text]) => Number(text.replace("Inf", "Infinity"));

function table(result, refId, valueName) {
  const labels = new Set(result.flatMap(({ metric }) => Object.keys(metric).sort()));
  const fields = [
    field("Time", FieldType.time, result.map(({ value }) => value[0] * 1000)),
    ...[...labels].map((name) =>
      field(name, FieldType.string, result.map(({ metric }) => metric[name] ?? "")),
    ),
    field(valueName, FieldType.number, result.map(({ value }) => number(value))),
  ];
  return { refId, fields, length: result.length };
}
