// Views describe the page with `h`, and `patch` makes the document match. An element that stays is kept, and with it
// the focus and a finger that rests on it. Every string becomes a text node, so that a user's names are never markup.

const SVG_TAGS = new Set(["svg", "polyline"]);
const isPresent = (child) => child !== null && child !== undefined && child !== false && child !== "";
const present = (children) => children.flat(Infinity).filter(isPresent).map((child) => (child.tag ? child : String(child)));

/**
 * Attributes are as in HTML, with three more: `key` tells siblings apart, `value` is an input's present one, and
 * `after(element)` runs at each patch, and then owns the element's children if none are given.
 */
export const h = (tag, attributes = {}, ...children) => ({ tag, attributes, children: present(children) });

export function patch(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, (node) => node.kind);
  const pairs = present(children).map((child) => [spare.get(kindOf(child))?.shift() ?? created(child), child]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  pairs.forEach(([node, child], at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
    if (child.tag) update(node, child);
    else if (node.data !== child) node.data = child;
  });
}

const kindOf = ({ tag, attributes }) => (tag ? `${tag} ${attributes.key ?? attributes.id ?? ""}` : "text");

function created(child) {
  const space = `http://www.w3.org/${SVG_TAGS.has(child.tag) ? "2000/svg" : "1999/xhtml"}`;
  const node = child.tag ? document.createElementNS(space, child.tag) : new Text();
  return Object.assign(node, { kind: kindOf(child), given: {} });
}

function update(element, { attributes: { key, value, after, ...attributes }, children }) {
  for (const name of Object.keys({ ...element.given, ...attributes })) {
    const wanted = attributes[name];
    const isAria = name.startsWith("aria-");
    if (name.startsWith("on")) element[name] = wanted ?? null;
    else if (wanted === element.given[name]) continue;
    else if (wanted === undefined || wanted === null || (wanted === false && !isAria)) element.removeAttribute(name);
    else element.setAttribute(name, wanted === true && !isAria ? "" : wanted);
  }
  element.given = attributes;
  if (children.length || !after) patch(element, children);
  if (value !== undefined && (element.value !== String(value) || element.localName === "option")) element.value = value;
  after?.(element);
}
