// The results as html.py encodes them. A row is an index: its case is caseIndices[row], and its
// other fields are those of its row group, which many rows share.

const { strings, caseNames, caseIndices, groupIndices, header } = DATA;
const PLACEHOLDER = "\0";

const columns = DATA.columns.map(([label, isTests, args], index) => {
  const runtime =
    isTests ? undefined : header.runtimes.find((candidate) => candidate.label === label);
  const { spec, facts = {}, kernels } = runtime ?? {};
  return { label, isTests, args, index, spec, facts, kernels };
});

const rowGroups = DATA.rowGroups.map((fields) => {
  const getString = (i) => strings[fields[i]];
  return {
    column: columns[fields[0]],
    suite: getString(1),
    operator: getString(2),
    dtype: getString(3),
    verdict: getString(4),
    blame: getString(5),
    gateStatus: getString(6),
    reason: getString(7),
    detail: getString(8),
    providers: getString(9),
    notes: getString(10) ? getString(10).split(PLACEHOLDER) : [],
    kernel: getString(11),
    support: getString(12),
    isCombination: fields[13],
    finding: fields[14],
    canShrink: fields[15],
    evidence: fields[16],
    severity: DATA.severities[getString(4)],
  };
});

const allRows = Array.from(caseIndices.keys());
const getGroup = (row) => rowGroups[groupIndices[row]];
const expandName = (index, stringIndex) =>
  strings[stringIndex].split(PLACEHOLDER).join(caseNames[index]);
const getCaseId = (index) => expandName(index, DATA.ids[index]);
const getCaseSource = (index) => expandName(index, DATA.sources[index]);
const getCaseRows = (index) =>
  allRows
    .filter((row) => caseIndices[row] === index)
    .sort((a, b) => getGroup(a).column.index - getGroup(b).column.index);

let evidenceLines;
function getEvidence(row) {
  if (getGroup(row).evidence === undefined) return { others: {}, agreesWith: [] };
  evidenceLines ??= document.getElementById("evidence").textContent.split("\n");
  const fields = JSON.parse(evidenceLines[getGroup(row).evidence]);
  const [difference, others, agreesWith, graph] = fields;
  return { difference, others, agreesWith, graph: strings[graph] };
}

function formatCommands(row, canShrink) {
  const index = caseIndices[row];
  const parts = {
    case: expandName(index, DATA.arguments[index]), runtime: getGroup(row).column.args,
  };
  const templates = DATA.commands.slice(0, canShrink ? 2 : 1);
  return templates.map((template) => template.replace(/\{(\w+)\}/g, (_, name) => parts[name]));
}

function countVerdicts(rows) {
  const counts = {
    all: rows.length, success: 0, failure: 0, warning: 0, testBlameCount: 0, verdicts: {},
  };
  for (const row of rows) {
    const { severity, verdict, blame } = getGroup(row);
    counts[severity] += 1;
    counts.testBlameCount += blame === "test";
    counts.verdicts[verdict] = (counts.verdicts[verdict] ?? 0) + 1;
  }
  return counts;
}

// Scope filters select the cases that are counted. Verdict filters select only which lines are
// shown, and do not change the denominators of the matrix.
const SCOPE_FILTERS = {
  suite: (group) => group.suite,
  runtime: (group) => group.column.label,
  operator: (group) => group.operator,
  type: (group) => group.dtype,
  kernel: (group) => group.kernel,
};
const VERDICT_FILTERS = {
  verdict: (group) => group.verdict,
  blame: (group) => (group.verdict === "invalid" ? "test" : group.blame),
  gate: (group) => group.gateStatus,
};
const FILTERS = { ...SCOPE_FILTERS, ...VERDICT_FILTERS };

function matchGroups(filters, state) {
  const active = Object.entries(filters).filter(([name]) => state[name]);
  return rowGroups.map(
    (group) => active.every(([name, getValue]) => getValue(group) === state[name]),
  );
}

function selectRows(state) {
  const isInScope = matchGroups(SCOPE_FILTERS, state);
  const isSelected = matchGroups(VERDICT_FILTERS, state);
  const scope = searchRows(
    allRows.filter((row) => isInScope[groupIndices[row]]),
    state.q,
  );
  return { scope, selected: scope.filter((row) => isSelected[groupIndices[row]]), isSelected };
}

const SEVERITY_RANKS = { failing: 0, failure: 1, warning: 2, success: 3 };
const getSeverityRank = (row) =>
  SEVERITY_RANKS[getGroup(row).gateStatus] ?? SEVERITY_RANKS[getGroup(row).severity];
