// The content of each tab. Each view takes the selection that the filters produce.

const renderDetailButton = (rows, ...content) =>
  h("button.link", { onclick: () => showDetail(rows) }, content);
const renderTitle = (text, subtitle, ...controls) =>
  h("div.title", h("h2", text), h("span.muted", subtitle), controls);
const getUsedColumns = (rows) => {
  const used = new Set(rows.map((row) => getGroup(row).column));
  return columns.filter((column) => used.has(column));
};
const getUsedVerdicts = (counts) =>
  Object.keys(DATA.severities).filter((verdict) => counts.verdicts[verdict]);

/** Render an empty view, naming any filters that hide rows, so that it does not imply success. */
function renderEmptyView(text, isInView = () => true, singular = "row", plural = "rows") {
  if (!getActiveFilters().length) return h("p.panel.empty", text);
  const hidden = allRows.filter((row) => isInView(getGroup(row))).length;
  const filters = getActiveFilters().map(
    (name) => `${name === "q" ? "search" : name} “${state[name]}”`,
  );
  const count = `${formatNumber(hidden)} ${hidden === 1 ? `${singular} is` : `${plural} are`} hidden. `;
  return h(
    "p.panel.empty",
    `Nothing matches ${filters.join(" and ")}. `,
    hidden > 0 && h("strong", count),
    renderClearLink(getActiveFilters(), "Show everything"),
  );
}

function renderToggle(id, text) {
  const onchange = (event) => navigate({ [id]: event.target.checked ? "1" : "" });
  return h("label", h("input", { id, type: "checkbox", checked: !!state[id], onchange }), text);
}

function renderReasons(rows) {
  const distinct = [...new Set(rows.map((row) => getGroup(row).reason))].filter(Boolean);
  return distinct.slice(0, 3).map((reason) => h("div.reason", linkifyText(reason)));
}

function renderMeter(counts) {
  const renderSegment = (severity) =>
    counts[severity] > 0 && h(`i.${severity}`, { style: { flexGrow: counts[severity] } });
  return h(
    "div.meter", { "aria-hidden": "true" }, ["success", "failure", "warning"].map(renderSegment),
  );
}

function renderTotalsView() {
  const byColumn = groupBy(allRows, (row) => getGroup(row).column);
  const verdicts = getUsedVerdicts(countVerdicts(allRows));
  const hasNotes = rowGroups.some((group) => group.notes.length);
  const renderLine = (column) => {
    const rows = byColumn.get(column) ?? [];
    const counts = countVerdicts(rows);
    const description = column.isTests
      ? "verdicts on the tests themselves"
      : [column.facts.version, column.facts.device].filter(Boolean).join(" · ");
    const renderCell = (count, view, verdict) => {
      const href = formatHash({ view, runtime: column.label, verdict }, {});
      const label = `${count} ${verdict ?? "with notes"} on ${column.label}`;
      const text = verdict
        ? renderChip(verdict, "", formatNumber(count))
        : h("span.chip", formatNumber(count));
      const link = count > 0 && h("a", { href, "aria-label": label }, text);
      return h("td", { "data-label": verdict ?? "notes" }, link);
    };
    // Rounded down, so that 100% means every case.
    const percentage = (Math.floor((counts.success * 1000) / (counts.all || 1)) / 10).toFixed(1);
    const name = [h("strong", column.label), " ", h("span.muted", description)];
    return h(
      "tr",
      h(
        "th",
        { scope: "row" },
        h("div.one-line", { title: `${column.label}: ${description}` }, name),
      ),
      h("td", h("div.pass-rate", h("strong", `${percentage}%`), renderMeter(counts))),
      h("td", { "data-label": "cases" }, formatNumber(counts.all)),
      verdicts.map((verdict) => renderCell(counts.verdicts[verdict], "cases", verdict)),
      hasNotes && renderCell(rows.filter((row) => getGroup(row).notes.length).length, "notes"),
    );
  };
  const headings = ["runtime", "passed", "cases", ...verdicts, ...(hasNotes ? ["notes"] : [])];
  return renderTable("totals", headings, columns, renderLine);
}

function renderMatrixCell(rows, filters) {
  if (!rows) return h("td");
  const counts = countVerdicts(rows);
  const hasFailures = counts.failure > counts.testBlameCount;
  const severity = hasFailures ? "failure" : counts.success < counts.all ? "warning" : "success";
  const severeClass = severity !== "success" && counts.success < counts.all / 2 ? ".severe" : "";
  const descriptions = getUsedVerdicts(counts).map(
    (verdict) => `${counts.verdicts[verdict]} ${verdict}`,
  );
  const subject = `${filters.operator} ${filters.type}`.trim();
  const label = `${subject} on ${filters.runtime}: ${descriptions.join(", ")}`;
  const href = formatHash({ view: "cases", ...filters });
  return h(
    `td.cell.${severity}${severeClass}`,
    { "data-label": filters.runtime },
    h(
      "a",
      { href, title: label, "aria-label": label, tabindex: -1 },
      h("span.grow", h("strong", formatNumber(counts.success)), ` / ${formatNumber(counts.all)}`),
      severity === "success" && renderIcon("success"),
      ["failure", "warning"].map(
        (key) => counts[key] > 0 && h("span", renderIcon(key), formatNumber(counts[key])),
      ),
    ),
  );
}

function computeMatrixLines({ scope, isSelected }) {
  const keys = rowGroups.map(
    (group) => [group.suite, group.operator, state.split ? group.dtype : ""].join(PLACEHOLDER),
  );
  const lines = [...groupBy(scope, (row) => keys[groupIndices[row]])]
    .filter(([, rows]) => rows.some((row) => isSelected[groupIndices[row]]))
    .map(([key, rows]) => {
      const failing = rows.filter((row) => getGroup(row).gateStatus === "failing").length;
      const isCombination = getGroup(rows[0]).isCombination;
      return { key: key.toLowerCase(), rows, failing, isCombination, ...countVerdicts(rows) };
    })
    .sort((a, b) => a.isCombination - b.isCombination || (a.key > b.key) - (a.key < b.key));
  const compareSeverity = (a, b) =>
    b.failing - a.failing || b.failure - a.failure || b.warning - a.warning;
  return state.alphabetical ? lines : lines.sort(compareSeverity);
}

function renderMatrixView(selection) {
  const visibleColumns = getUsedColumns(selection.scope);
  const lines = computeMatrixLines(selection);
  const renderLine = ({ rows }, i) => {
    const { suite, operator, dtype } = getGroup(rows[0]);
    const type = state.split ? dtype : (state.type ?? "");
    const byColumn = groupBy(rows, (row) => getGroup(row).column);
    // The matrix is a single tab stop; the arrow keys move within it.
    const href = formatHash({ view: "cases", suite, operator, type });
    const link = h("a", { href, title: operator, tabindex: i ? -1 : 0 }, operator);
    return h(
      "tr",
      h("th", { scope: "row" }, h("div", link, h("code.muted.grow", type), h("span.tag", suite))),
      visibleColumns.map(
        (column) =>
          renderMatrixCell(byColumn.get(column), { suite, operator, type, runtime: column.label }),
      ),
    );
  };
  const headings = ["Operator", ...visibleColumns.map((column) => column.label)];
  return [
    renderTitle(
      "Operators",
      "passed / run · ✕ discrepancies · ○ no kernel or lowering",
      renderToggle("split", "Split by type"),
      renderToggle("alphabetical", "A to Z"),
    ),
    lines.length
      ? renderTable("matrix", headings, lines, renderLine, 300)
      : renderEmptyView("Nothing matches."),
  ];
}

/** Return the most severe of `rows` for each case, in decreasing severity. */
function getWorstRowPerCase(rows) {
  const sortedRows = [...groupBy(rows, getSeverityRank)].sort(([a], [b]) => a - b)
    .flatMap(([, members]) => members);
  const seen = new Uint8Array(caseNames.length);
  return sortedRows.filter((row) => !seen[caseIndices[row]] && (seen[caseIndices[row]] = 1));
}

function renderCasesView({ scope, selected }) {
  const visibleColumns = getUsedColumns(scope);
  const worstRows = getWorstRowPerCase(selected);
  const byCase = groupBy(scope, (row) => caseIndices[row]);
  const renderLine = (worstRow) => {
    const index = caseIndices[worstRow];
    const makeClickHandler = (row) => () => showDetail(worstRows, worstRows.indexOf(worstRow), row);
    const renderCell = (column) => {
      const row = byCase.get(index).find((other) => getGroup(other).column === column);
      if (row === undefined) return h("td");
      const { verdict, blame, gateStatus, notes } = getGroup(row);
      const note = notes.length > 0 && h("span.tag", { title: notes.join("; ") }, "note");
      const content = [renderChip(verdict, blame), renderGateTag(gateStatus), note];
      const button = h(
        "button.unstyled", { onclick: makeClickHandler(row), tabindex: -1 }, content,
      );
      return h("td", { "data-label": column.label }, button);
    };
    const { operator, dtype, suite } = getGroup(worstRow);
    return h(
      "tr.clickable",
      h(
        "td.description",
        h("button.link", { onclick: makeClickHandler(worstRow) }, caseNames[index]),
        h("div.muted.one-line", `${operator} ${dtype} · ${suite} · ${getCaseSource(index)}`),
      ),
      visibleColumns.map(renderCell),
    );
  };
  const headings = ["Case", ...visibleColumns.map((column) => column.label)];
  return [
    renderTitle(
      "Cases",
      `${formatNumber(worstRows.length)} of ${formatNumber(caseNames.length)}, the worst first`,
    ),
    worstRows.length
      ? renderTable("cases", headings, worstRows, renderLine)
      : renderEmptyView("Nothing matches."),
  ];
}

function renderMissingKernelsView({ selected }) {
  const isUnsupported = (group) => group.severity === "warning";
  const rows = selected.filter((row) => isUnsupported(getGroup(row)));
  const groups = groupBy(rows, (row) => `${getGroup(row).column.index} ${getGroup(row).operator}`);
  const renderLine = (members) => {
    const { operator, column, detail } = getGroup(members[0]);
    const types = [...groupBy(members, (row) => getGroup(row).dtype || "?")].sort();
    const renderType = ([dtype, typeRows]) =>
      h(
        "button.unstyled",
        { onclick: () => showDetail(typeRows) },
        h("span.chip", `${dtype} × ${typeRows.length}`),
      );
    return h(
      "tr.clickable",
      h(
        "td.description",
        h("div.one-line", renderDetailButton(members, operator)),
        h("div.muted.one-line", detail),
        renderReasons(members),
      ),
      h("td", column.isTests ? "(no lowering)" : column.label),
      h("td.number", formatNumber(members.length)),
      h("td.types", h("div.wrap", types.map(renderType))),
    );
  };
  const headings = ["Operator", "Runtime", "Cases", "Types"];
  return [
    renderTitle("Missing kernels", `${formatCount(rows.length, "row")} that could not run`),
    rows.length
      ? renderTable("missing", headings, sortBySize(groups), renderLine)
      : renderEmptyView("None.", isUnsupported),
  ];
}

const sortBySize = (groups) => [...groups.values()].sort((a, b) => b.length - a.length);

function renderNotesView({ selected }) {
  const rowNotes = selected.flatMap((row) => getGroup(row).notes.map((note) => ({ row, note })));
  const groups = groupBy(rowNotes, ({ row, note }) => `${getGroup(row).column.index} ${note}`);
  const renderLine = (members) => {
    const rows = members.map(({ row }) => row);
    const operators = [...new Set(rows.map((row) => getGroup(row).operator))].join(", ");
    return h(
      "tr.clickable",
      h(
        "td.description",
        renderDetailButton(rows, members[0].note),
        h("div.muted.one-line", operators),
      ),
      h("td", getGroup(rows[0]).column.label),
      h("td.number", formatNumber(rows.length)),
    );
  };
  const headings = ["Note", "Runtime", "Cases"];
  return [
    renderTitle("Notes", "where a result was computed differently from what the test specifies"),
    rowNotes.length
      ? renderTable("notes", headings, sortBySize(groups), renderLine)
      : renderEmptyView("None.", (group) => group.notes.length),
  ];
}

function renderRunView() {
  const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const renderSection = (name, object) => [
    renderTitle(name),
    h(
      "div.card",
      renderFields(
        Object.entries(object).map(([key, value]) => [key, isPresent(value) && formatValue(value)]),
      ),
    ),
  ];
  return [
    columns.map(
      (column) =>
        !column.isTests && renderSection(column.label, { spec: column.spec, ...column.facts }),
    ),
    renderSection("Versions", header.versions),
    renderSection("Settings", header.settings),
    header.passed_over > 0 && renderSection("Skipped files", header.passed_over_files),
  ];
}

const VIEWS = new Map([
  [
    "",
    ["Overview", (all) => [renderFindingsView(all), renderFixedView(all), renderMatrixView(all)]],
  ],
  ["cases", ["Cases", renderCasesView]],
  ["support", ["Support", renderSupportView]],
  ["missing", ["Missing kernels", renderMissingKernelsView]],
  ["notes", ["Notes", renderNotesView]],
  ["run", ["Run", renderRunView]],
]);
