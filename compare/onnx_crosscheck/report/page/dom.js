// DOM construction helpers. Text becomes only a text node or an attribute value, never markup.

const DATA = JSON.parse(document.getElementById("data").textContent);
const UNSAFE_PATTERN = new RegExp(DATA.unsafePattern, "gu");

function escapeControlCharacters(text) {
  return String(text).replace(UNSAFE_PATTERN, (character) => {
    const hex = character.charCodeAt(0).toString(16);
    const shortEscape = { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[character];
    return shortEscape ?? (
      hex.length > 2 ? `\\u${hex.padStart(4, "0")}` : `\\x${hex.padStart(2, "0")}`
    );
  });
}

const isPresent = (value) => value !== undefined && value !== null && value !== false;

function populateElement(element, classes, children) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The content security policy forbids the style attribute but not the style object.
    else if (name === "style") Object.assign(element.style, value);
    else if (isPresent(value)) element.setAttribute(name, escapeControlCharacters(value));
  }
  for (const child of children.flat(Infinity)) {
    if (isPresent(child)) {
      element.append(child instanceof Node ? child : escapeControlCharacters(child));
    }
  }
  return element;
}

/** Create an element, as in h("td.number", {title: "optional"}, "text", [more, children]). */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return populateElement(document.createElement(tag), classes, children);
}

function createSvgElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return populateElement(
    document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children,
  );
}

const formatNumber = new Intl.NumberFormat("en").format;
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatErrorValue = (value) => (value === null ? "∞" : String(value));
const ICONS = { success: "✓", failure: "✕", warning: "○" };
const renderIcon = (severity) => h("span.icon", { "aria-hidden": "true" }, ICONS[severity]);

/** Render `verdict`. A `blame` of "test" is a warning, since the runtime did not fail. */
function renderChip(verdict, blame, text = verdict) {
  const severity = DATA.severities[verdict];
  return h(`span.chip.${blame === "test" ? "warning" : severity}`, renderIcon(severity), text);
}

function renderGateTag(gateStatus) {
  const labels = { failing: DATA.hasBaseline && "new", known: "known", fixed: "now passing" };
  return labels[gateStatus] ? h(`span.tag.${gateStatus}`, labels[gateStatus]) : null;
}

/** Split `text`, a baseline's reason, into plain parts and links for its URLs. */
function linkifyText(text) {
  return text
    .split(/(https?:\/\/[^\s<>"]*[^\s<>".,;)])/)
    .map((part, i) => (i % 2 ? h("a", { href: part, rel: "noreferrer" }, part) : part));
}

function renderFields(pairs) {
  const nonEmpty = pairs.filter(([, value]) => value);
  return h(
    "dl",
    nonEmpty.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Render a table of `items`, `pageSize` at a time, so that hidden ones cost no time. */
function renderTable(name, headings, items, renderLine, pageSize = 100) {
  const body = h("tbody");
  const moreButton = h(
    "button.show-more", { onclick: () => appendPage()?.querySelector("a, button")?.focus() },
  );
  let shownCount = 0;
  function appendPage() {
    const count = shownCount ? Math.max(pageSize, 100) : pageSize;
    const lines = items.slice(shownCount, shownCount + count).map(renderLine);
    body.append(...lines);
    shownCount += lines.length;
    moreButton.hidden = shownCount === items.length;
    moreButton.textContent = `Show more (${formatNumber(items.length - shownCount)} left)`;
    return lines[0];
  }
  appendPage();
  const headingRow = h(
    "tr",
    headings.map((text) => h("th", { scope: "col" }, text)),
  );
  const grid = h(`table.${name}`, { "aria-label": name }, h("thead", headingRow), body);
  return h("div.panel", h("div.scroll", grid), moreButton);
}

const { groupBy } = Map;
