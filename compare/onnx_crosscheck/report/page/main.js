// The page layout and routing. Everything shown derives from `state`, which is stored in the URL
// fragment, so that any view can be linked to and the Back button works.

let state = {};

function formatHash(changes, base = state) {
  const pairs = Object.entries({ ...base, case: "", on: "", ...changes })
    .filter(([, value]) => value);
  return `#${new URLSearchParams(pairs.sort())}`;
}

function updateState(changes) {
  state = { ...state, ...changes };
  history.replaceState(history.state, "", formatHash(changes));
}

function navigate(changes) {
  history.pushState(null, "", formatHash(changes));
  applyHash();
}

/** Add one history entry for an open case, however many cases are then visited. */
function openCase(changes) {
  if (!history.state?.isCaseOpen) {
    history.replaceState(null, "", formatHash({}));
    history.pushState({ isCaseOpen: true }, "");
  }
  updateState(changes);
}

function closeCase() {
  state = { ...state, case: "", on: "" };
  history.back();
}

let renderedHash;
function applyHash() {
  const previousView = state.view;
  state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  // An unchanged list keeps its scroll position, its focus and its expanded lines.
  if (formatHash({}) !== renderedHash) renderMain();
  if (state.view !== previousView && controls.getBoundingClientRect().top < 0) {
    controls.scrollIntoView();
  }
  const index = state.case ? caseNames.findIndex((_, i) => getCaseId(i) === state.case) : -1;
  const rows = index < 0 ? [] : getCaseRows(index);
  const row =
    state.on ? rows.find((candidate) => getGroup(candidate).column.label === state.on) : rows[0];
  notices.replaceChildren(
    ...describeMissingTargets(index, row).map(
      (message) => h("p.banner.warning", renderIcon("warning"), message),
    ),
  );
  if (row !== undefined) return showLinkedCase(row);
  state = { ...state, case: "", on: "" };
  dialog.close();
}

/** Return a message for each filter value, tab or case in the URL that this report lacks. */
function describeMissingTargets(index, row) {
  const messages = Object.keys(FILTERS)
    .filter(
      (name) => state[name] && !rowGroups.some((group) => FILTERS[name](group) === state[name]),
    )
    .map((name) => `This report has no row with the ${name} “${state[name]}”.`);
  if (state.view && !VIEWS.has(state.view)) {
    messages.push(`This report has no tab “${state.view}”.`);
  }
  if (state.case && row === undefined) {
    const suffix = index < 0 ? "" : ` on “${state.on}”`;
    messages.push(`This report has no case “${state.case}”${suffix}.`);
  }
  return messages;
}

/** Show a linked `row`, with the previous and next cases of the list behind the dialog. */
function showLinkedCase(row) {
  const { selected } = selectRows(state);
  const finding = groupFindings(selected).find(({ index }) => index === getGroup(row).finding);
  const lists = [
    !state.view && finding?.members, getWorstRowPerCase(selected), getWorstRowPerCase(allRows),
  ];
  const isSameCase = (other) => caseIndices[other] === caseIndices[row];
  const rows = lists.find((list) => list && list.some(isSameCase));
  showDetail(rows, rows.findIndex(isSameCase), row);
}

const getActiveFilters = () =>
  ["q", "op", "untested", ...Object.keys(FILTERS)].filter((name) => state[name]);
const renderClearLink = (names, text) =>
  h("a.button", { href: formatHash(Object.fromEntries(names.map((name) => [name, ""]))) }, text);

const notices = h("div.notices", { role: "alert" });
const tabs = h("nav", { "aria-label": "Views" });
const filterButtons = h("span.wrap");
const main = h("main", { tabindex: -1, onkeydown: moveMatrixFocus, onclick: forwardLineClick });
const liveRegion = h("div.visually-hidden", { role: "status" });
const searchBox = h("input", {
  type: "search",
  placeholder: "Search cases, operators and messages  ( / )",
  "aria-label": "Search",
  oninput: () => {
    updateState({ q: searchBox.value });
    renderMain();
  },
});

function renderFilterMenu(name) {
  const used = new Set(rowGroups.map(FILTERS[name]));
  const order = {
    runtime: columns.map((column) => column.label), verdict: Object.keys(DATA.severities),
  };
  const values = (order[name] ?? [...used].sort()).filter((value) => value && used.has(value));
  const options = values.map((value) => Object.assign(h("option", value), { value }));
  const onchange = (event) => navigate({ [name]: event.target.value });
  const anyOption = h("option", { value: "" }, `Any ${name}`);
  return h("select", { name, "aria-label": name, onchange }, anyOption, options);
}

const menus = ["suite", "runtime", "type", "verdict", "blame"].map(renderFilterMenu);
if (DATA.hasBaseline) menus.push(renderFilterMenu("gate"));
const controls = h(
  "div.controls",
  tabs,
  h("div.wrap", { role: "search" }, searchBox, menus, filterButtons),
);

function renderMain() {
  const view = VIEWS.has(state.view) ? state.view : "";
  const focused = document.activeElement;
  const selection = selectRows(state);
  renderedHash = formatHash({});
  const renderTab = ([name, [text]]) => {
    const current = name === view && "page";
    return h(
      "a",
      {
        id: `tab-${name}`,
        href: formatHash({ view: name, op: "", untested: "" }),
        "aria-current": current,
      },
      text,
    );
  };
  tabs.replaceChildren(...[...VIEWS].map(renderTab));
  if (searchBox.value !== (state.q ?? "")) searchBox.value = state.q ?? "";
  for (const menu of menus) {
    menu.value = state[menu.name] ?? "";
    menu.classList.toggle("active", !!menu.value);
  }
  filterButtons.replaceChildren();
  populateElement(
    filterButtons,
    [],
    [
      ["operator", "kernel", "op"].map(
        (name) => state[name] && renderClearLink([name], `${state[name]} ✕`),
      ),
      getActiveFilters().length > 0 && renderClearLink(getActiveFilters(), "Clear"),
    ],
  );
  main.replaceChildren(h("div", VIEWS.get(view)[1](selection)));
  liveRegion.textContent = `${formatCount(selection.selected.length, "row")} selected`;
  if (!focused.isConnected) {
    (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
  }
}

/** Forward a click anywhere on a table line to its first button. */
function forwardLineClick({ target }) {
  if (target.closest("a, button") || String(getSelection())) return;
  const button = target.closest("tr.clickable")?.querySelector("button");
  button?.focus();
  button?.click();
}

function moveMatrixFocus(event) {
  const cell = event.target.closest(".matrix td, .matrix th");
  const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  if (!cell || !moves[event.key] || event.altKey) return;
  event.preventDefault();
  const [rowStep, columnStep] = moves[event.key];
  const { rows } = cell.closest("tbody");
  let [y, x] = [cell.parentElement.sectionRowIndex, cell.cellIndex];
  for (let next; (next = rows[(y += rowStep)]?.cells[(x += columnStep)]);) {
    const link = next.querySelector("a");
    if (!link) continue;
    [event.target.tabIndex, link.tabIndex] = [-1, 0];
    link.focus();
    break;
  }
}

function toggleTheme() {
  const { style } = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || systemTheme) === "dark" ? "light" : "dark";
}

function renderHeader() {
  const severity = DATA.hasFailed ? "failure" : "success";
  const skippedCount = header.passed_over;
  return h(
    "header",
    h(
      "div.title",
      h(
        "h1.grow",
        h(`span.chip.${severity}`, renderIcon(severity), DATA.outcome),
        " ",
        DATA.headline,
      ),
      h("span.muted", "onnx-crosscheck"),
      h("button", { id: "theme", onclick: toggleTheme }, "Light / dark"),
    ),
    DATA.problems.map((problem) => h("p.banner.failure", renderIcon("failure"), problem)),
    Object.entries(header.dropped).map(([label, reason]) =>
      h("p.banner.warning", renderIcon("warning"), `${label} did not run: ${reason}`),
    ),
    skippedCount > 0 &&
      h(
        "p.muted",
        `Skipped ${formatCount(skippedCount, "file")} with no test to run; the Run tab lists them.`,
      ),
  );
}

const skipButton = h("button.skip", { onclick: () => main.focus() }, "Skip to the results");
const layout = [
  skipButton, renderHeader(), renderTotalsView(), controls, notices, main, liveRegion, dialog,
];
document.getElementById("page").replaceChildren(...layout);
addEventListener("popstate", applyHash);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target === searchBox) return;
  event.preventDefault();
  searchBox.focus();
});
applyHash();
