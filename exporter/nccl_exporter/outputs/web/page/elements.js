// Everything on the page is built here, from text nodes, so no name or log can become markup.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const span = (className, ...children) => element("span", { className }, ...children);
export const note = (...children) => element("p", { className: "note" }, ...children);
export const notice = (text, kind = "") => element("p", { className: `notice ${kind}` }, text);

// The key tells `patch` which element this is, wherever it stands in its list.
export function keyed(key, made) {
  made.dataset.key = JSON.stringify(key);
  return made;
}

export function table(heads, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return element(
    "table",
    { className: "list" },
    element("thead", {}, row("th", heads)),
    element("tbody", {}, ...rows.map((cells) => row("td", cells))),
  );
}

// Names with their values. One without a value is left out.
export function facts(values) {
  const pairs = Object.entries(values).filter(([, value]) => value);
  const pair = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  return element("dl", { className: "facts" }, ...pairs.map(pair));
}

// The first items, and a line that opens the rest. The style sheet hides what follows that line, so
// that an item keeps its state when newer ones push it down.
export function folded(items, shown, label = `${items.length - shown} more`) {
  if (items.length <= shown + 1) return items;
  const summary = element("summary", {}, label);
  return [...items.slice(0, shown), element("details", { className: "more" }, summary), ...items.slice(shown)];
}
