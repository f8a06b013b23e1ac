// Changes the page in place, so that a renewal keeps the reader's focus, selection, scroll
// positions and open details.

export function patch(parent, wanted) {
  const focused = document.activeElement;
  patchChildren(parent, wanted);
  // An element that changes its place in a list loses the focus.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const kind = (node) => node.nodeName + (node.dataset?.key ?? "");

function patchChildren(parent, wanted) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    if (!spare.has(kind(child))) spare.set(kind(child), []);
    spare.get(kind(child)).push(child);
  }
  const children = wanted.map((node) => {
    const old = spare.get(kind(node))?.shift();
    if (old && !old.isEqualNode(node)) patchNode(old, node);
    return old ?? node;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function patchNode(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    if (name === "open") continue;
    if (!node.hasAttribute(name)) old.removeAttribute(name);
    // The Content-Security-Policy refuses a style that is set as an attribute.
    else if (name === "style") old.style.cssText = node.style.cssText;
    else old.setAttribute(name, node.getAttribute(name));
  }
  patchChildren(old, [...node.childNodes]);
}
