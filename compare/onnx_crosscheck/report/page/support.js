// The Support tab: each operator by version and type, on each runtime.

const SUPPORT_STYLES = {
  correct: { severity: "success", symbol: "✓" },
  incorrect: { severity: "failure", symbol: "✕" },
  missing: { severity: "warning", symbol: "○" },
  "never tested": { severity: "untested", symbol: "·" },
};
let allKernels, kernelStatesByColumn;

/** List the kernels of ONNX and of the rows, as { name, operator, version, type }. */
function listKernels() {
  const onnxKernels = Object.entries(DATA.kernels).flatMap(([key, types]) =>
    strings[types].split(PLACEHOLDER).map((type) => `${key} ${type}`),
  );
  const rowKernels = rowGroups.filter((group) => group.support).map((group) => group.kernel);
  return [...new Set([...onnxKernels, ...rowKernels])].flatMap((name) => {
    const [, operator, version, type] = /^(.*?)-(\d+) (.*)$/s.exec(name) ?? [];
    return type ? [{ name, operator, version: Number(version), type }] : [];
  });
}

function getKernelState(column, { name }) {
  if (!kernelStatesByColumn) {
    kernelStatesByColumn = columns.map(() => new Map());
    for (const group of rowGroups.filter((group) => group.support)) {
      const states = kernelStatesByColumn[group.column.index];
      const hasPrecedence =
        DATA.states.indexOf(group.support) > DATA.states.indexOf(states.get(group.kernel));
      if (hasPrecedence) states.set(group.kernel, group.support);
    }
  }
  return kernelStatesByColumn[column.index].get(name) ?? "never tested";
}

const isRegisteredButUntested = (column, kernel) =>
  getKernelState(column, kernel) === "never tested" &&
  column.kernels?.[`${kernel.operator}-${kernel.version}`]?.includes(kernel.type);

function selectKernels(visibleColumns) {
  allKernels ??= listKernels();
  const types = new Set(allKernels.map(({ type }) => type));
  const terms = splitTerms(state.q).filter(
    (term) => !visibleColumns.some((column) => normalizeText(column.label) === term),
  );
  const matchesTerm = (kernel, term) =>
    (types.has(term) ? kernel.type === term : normalizeText(kernel.operator).includes(term));
  // Other tabs name an operator without its domain. A name of the default domain takes precedence.
  const hasExactMatch = allKernels.some(({ operator }) => operator === state.op);
  const isUnqualifiedMatch = ({ operator }) => !hasExactMatch && operator.endsWith(`.${state.op}`);
  return allKernels.filter(
    (kernel) =>
      (!state.op || kernel.operator === state.op || isUnqualifiedMatch(kernel)) &&
      (!state.type || kernel.type === state.type) &&
      (!state.untested ||
        visibleColumns.some((column) => isRegisteredButUntested(column, kernel))) &&
      terms.every((term) => matchesTerm(kernel, term)),
  );
}

function renderSupportCell(column, kernels) {
  const counts = groupBy(kernels, (kernel) => getKernelState(column, kernel));
  const states = Object.keys(SUPPORT_STYLES).filter((name) => counts.has(name));
  const getCount = (name) => counts.get(name).length;
  const label = states.map((name) => `${getCount(name)} ${name}`).join(", ");
  const bars = states.map((name) =>
    h(`i.${SUPPORT_STYLES[name].severity}`, { style: { flexGrow: getCount(name) } }),
  );
  const labels = states.map((name) =>
    h(
      `span.${SUPPORT_STYLES[name].severity}`,
      `${SUPPORT_STYLES[name].symbol}${formatNumber(getCount(name))}`,
    ),
  );
  return h(
    "td.state-counts",
    { title: label, "aria-label": label, "data-label": column.label },
    h("div.wrap", labels),
    h("div.meter", { "aria-hidden": "true" }, bars),
  );
}

function renderOperatorsTable(visibleColumns, selected) {
  const renderLine = ([operator, kernels]) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("a", { href: formatHash({ op: operator }) }, operator)),
      visibleColumns.map((column) => renderSupportCell(column, kernels)),
    );
  const headings = ["Operator", ...visibleColumns.map((column) => column.label)];
  return renderTable(
    "support", headings, [...groupBy(selected, (kernel) => kernel.operator)], renderLine, 500,
  );
}

function renderKernelCell(column, kernel) {
  if (!kernel) return h("td");
  const kernelState = getKernelState(column, kernel);
  const { severity, symbol } = SUPPORT_STYLES[kernelState];
  const isRegistered = isRegisteredButUntested(column, kernel);
  const label = `${kernel.name} on ${column.label}: ${isRegistered ? "registered, " : ""}${kernelState}`;
  const attributes = { title: label, "aria-label": label };
  if (kernelState === "never tested")
    return h("td.untested", attributes, isRegistered ? "?" : symbol);
  const href = formatHash({ view: "cases", kernel: kernel.name, runtime: column.label }, {});
  return h(`td.cell.${severity}`, h("a", { href, ...attributes }, symbol));
}

function renderVersionsTable(column, selected) {
  const versions = [...new Set(selected.map((kernel) => kernel.version))].sort((a, b) => a - b);
  const renderLine = ([type, kernels]) =>
    h(
      "tr",
      h("th", { scope: "row" }, type),
      versions.map(
        (version) => renderKernelCell(column, kernels.find((kernel) => kernel.version === version)),
      ),
    );
  const types = [...groupBy(selected, (kernel) => kernel.type)]
    .sort(([a], [b]) => a.localeCompare(b, "en"));
  const headings = ["Type, by version", ...versions.map(String)];
  return h("section", h("h3", column.label), renderTable("versions", headings, types, renderLine));
}

function renderSupportView() {
  const runtimes = columns.filter((column) => !column.isTests);
  const filtered = runtimes.filter(
    ({ label }) => label === state.runtime || splitTerms(state.q).includes(normalizeText(label)),
  );
  const visibleColumns = filtered.length ? filtered : runtimes;
  const selected = selectKernels(visibleColumns);
  const operators = new Set(selected.map((kernel) => kernel.operator));
  const renderGrids = () =>
    h("div.grids", visibleColumns.map((column) => renderVersionsTable(column, selected)));
  const legend = Object.entries(SUPPORT_STYLES).map(([name, { symbol }]) => `${symbol} ${name}`);
  const hasRegistrations = runtimes.some((column) => column.kernels);
  return [
    renderTitle(
      operators.size === 1 ? `Support for ${[...operators][0]}` : "Support",
      [...legend, hasRegistrations && "? registered, never tested"]
        .map((text) => text && h("span.legend", text)),
      hasRegistrations &&
        renderToggle("untested", "Only registered kernels that were never tested"),
    ),
    operators.size > 1 &&
      [...DATA.support, ...DATA.levels].map((line) => h("p.muted.summary", line)),
    operators.size > 1 && renderOperatorsTable(visibleColumns, selected),
    operators.size === 1 && renderGrids(),
    operators.size === 0 && renderEmptyView("There is no such kernel.", () => false),
  ];
}
