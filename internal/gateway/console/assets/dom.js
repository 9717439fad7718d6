// Builds and updates the page. A string only ever becomes a text node or an
// attribute's value, so nothing that the cluster holds is read as markup.

const svgTags = new Set(["svg", "path", "rect"]);
const events = ["onclick", "onchange", "oninput", "onsubmit", "onpointermove", "onpointerleave"];

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

// h("td.number", { title: "…" }, children…) makes an element. The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (events.includes(name)) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.classList.add(...classes.filter(Boolean));
  if (!node.classList.length) node.removeAttribute("class");
  node.append(...present(children));
  return node;
}

// patch gives parent the children, and keeps the nodes that it already has where
// it can, so that a refresh disturbs neither the focus nor a selection.
export function patch(parent, ...children) {
  const old = [...parent.childNodes];
  const fresh = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  fresh.forEach((node, i) => (old[i] ? merge(old[i], node) : parent.append(node)));
  old.slice(fresh.length).forEach((node) => node.remove());
}

function merge(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of events) old[name] = fresh[name];
  patch(old, ...fresh.childNodes);
}
