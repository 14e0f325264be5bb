// Search selects the rows that match every term. A term that names a type, runtime or operator is
// not matched against messages, so "float16" does not find bfloat16, nor "conv" "converted".

const normalizeText = (text) => escapeControlCharacters(text).toLowerCase();
const splitTerms = (query = "") => query.toLowerCase().split(/\s+/).filter(Boolean);
let caseTexts, groupTexts;

function getSearchFields(group) {
  const symptom = DATA.findings[group.finding]?.[0];
  const { operator, dtype, verdict, blame, detail, reason, notes, column } = group;
  return [operator, dtype, verdict, blame, symptom, detail, reason, column.label, ...notes];
}

/** Return which row groups `term` matches, and whether to search the case names too. */
function matchTerm(term) {
  const matchExactly = (getValue) =>
    rowGroups.map((group) => getValue(group).toLowerCase() === term);
  for (const matches of [matchExactly(SCOPE_FILTERS.type), matchExactly(SCOPE_FILTERS.runtime)]) {
    if (matches.includes(true)) return [matches, false];
  }
  const operators = rowGroups.map((group) => group.operator.toLowerCase().includes(term));
  if (operators.includes(true)) return [operators, true];
  groupTexts ??= rowGroups.map((group) => getSearchFields(group).join(" ").toLowerCase());
  return [groupTexts.map((text) => text.includes(term)), true];
}

function searchRows(rows, query) {
  for (const term of splitTerms(query)) {
    const [groupMatches, searchesNames] = matchTerm(term);
    if (searchesNames) caseTexts ??= caseNames.map(
      (name, index) => normalizeText(`${getCaseId(index)} ${name}`),
    );
    const caseMatches = searchesNames ? caseTexts.map((text) => text.includes(term)) : [];
    rows = rows.filter((row) => groupMatches[groupIndices[row]] || caseMatches[caseIndices[row]]);
  }
  return rows;
}
