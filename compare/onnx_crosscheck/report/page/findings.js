// The findings, and the entries of the baseline that now pass.

/** Group the rows in `selected` by finding, with each finding's smallest case first. */
function groupFindings(selected) {
  const rows = selected.filter((row) => getGroup(row).finding !== undefined);
  return [...groupBy(rows, (row) => getGroup(row).finding)].map(([index, findingRows]) => {
    const [
      symptom, blame, agreesWith, operator, dtype, smallest, commonDetail,
    ] = DATA.findings[index];
    // An incorrect test has a row for every runtime, but is counted once.
    const members = [...groupBy(findingRows, (row) => caseIndices[row]).values()]
      .map(([first]) => first);
    const getRank = (row) =>
      (caseIndices[row] === smallest ? 0 : isPresent(getGroup(row).evidence) ? 1 : 2);
    members.sort((a, b) => getRank(a) - getRank(b));
    const runtime = getUsedColumns(findingRows).map((column) => column.label).join(", ");
    return { index, members, symptom, blame, agreesWith, operator, dtype, commonDetail, runtime };
  });
}

const makeComparator = (name) => (a, b) => a[name].localeCompare(b[name], "en");
const COMPARATORS = {
  weight: () => 0,
  cases: (a, b) => b.members.length - a.members.length,
  operator: makeComparator("operator"),
  runtime: makeComparator("runtime"),
  symptom: makeComparator("symptom"),
  blame: makeComparator("blame"),
};

function renderFindingLine({
  members, symptom, blame, agreesWith, operator, dtype, commonDetail, runtime,
}) {
  const group = getGroup(members[0]);
  const name = caseNames[caseIndices[members[0]]];
  return h(
    "tr.clickable",
    h("td", renderChip(group.verdict, group.blame, symptom), renderGateTag(group.gateStatus)),
    h(
      "td.description",
      h("div.one-line", renderDetailButton(members, operator), " ", h("code.muted", dtype)),
      h("div.muted.two-lines", h("span.name", name), ` · ${commonDetail || group.detail}`),
      renderReasons(members),
    ),
    h("td.runtimes", runtime),
    h("td.number", formatNumber(members.length)),
    h("td", blame),
    h("td.muted", agreesWith),
  );
}

function renderFindingsView({ selected }) {
  const order = Object.hasOwn(COMPARATORS, state.sort) ? state.sort : "weight";
  const findings = groupFindings(selected).sort(
    (a, b) => COMPARATORS[order](a, b) || a.index - b.index,
  );
  const caseCount = findings.reduce((sum, { members }) => sum + members.length, 0);
  const options = Object.keys(COMPARATORS).map((value) =>
    h("option", { value, selected: value === order }, `Sort by ${value}`),
  );
  const onchange = (event) => navigate({ sort: event.target.value });
  const headings = [
    "Symptom", "Operator and smallest case", "Runtime", "Cases", "Blame", "Same outputs",
  ];
  return [
    renderTitle(
      "Findings",
      `${formatCount(caseCount, "case")} in ${formatCount(findings.length, "finding")}`,
      findings.length > 1 && h("select", { id: "sort", "aria-label": "Sort", onchange }, options),
    ),
    findings.length
      ? renderTable("findings", headings, findings, renderFindingLine, 10)
      : renderEmptyView(
        "No discrepancies.", (group) => isPresent(group.finding), "discrepancy", "discrepancies",
      ),
  ];
}

function renderFixedView({ selected }) {
  const rows = selected.filter((row) => getGroup(row).gateStatus === "fixed");
  const renderLine = (row) =>
    h(
      "tr.clickable",
      h("td", renderDetailButton([row], getCaseId(caseIndices[row]))),
      h("td", getGroup(row).column.label),
    );
  return (
    rows.length > 0 && [
      renderTitle("Now passing", `${formatNumber(rows.length)}; --update-baseline removes them`),
      renderTable("fixed", ["Case", "Runtime"], rows, renderLine, 6),
    ]
  );
}
