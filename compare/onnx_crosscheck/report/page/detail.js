// The dialog that shows the details of one row, and navigates through a list of rows.

const BLAME_DESCRIPTIONS = {
  test: "the expected output or the data violates the suite's own specification",
  optimizer: "incorrect with graph optimisation on, correct with it off",
  runtime: "it crashed or hung, or the oracle confirms the expected output",
  unspecified: "ONNX leaves every mismatching element unspecified",
  rounding: "the error exceeds the test's tolerance, but rounding can explain it",
  undecided: "nothing shows whether the runtime or the expected output is incorrect",
};

const dialog = h("dialog", {
  "aria-labelledby": "detail-title",
  onclose: () => state.case && closeCase(),
  onclick: (event) => event.target === dialog && dialog.close(),
  onkeydown: (event) => {
    const id = { j: "next", k: "previous" }[event.key];
    if (id && !event.ctrlKey && !event.metaKey) document.getElementById(id)?.click();
  },
});

function showDetail(rows, position = 0, row = rows[position]) {
  const { column, verdict, blame, gateStatus, canShrink, ...group } = getGroup(row);
  const index = caseIndices[row];
  const { difference, others, agreesWith, graph } = getEvidence(row);
  const model = DATA.models[groupIndices[row]];
  const renderStepButton = (id, offset, text, key) => {
    const onclick = () => showDetail(rows, (position + offset + rows.length) % rows.length);
    return h("button", { id, onclick, title: `Key: ${key}` }, text);
  };
  const showRow = (other) => showDetail(rows, position, other);
  const focusedId = dialog.open ? document.activeElement.id : "";
  const toolbar = h(
    "div.toolbar",
    renderChip(verdict, blame),
    renderGateTag(gateStatus),
    h("span.grow", column.isTests ? "about the test itself" : `on ${column.label}`),
    rows.length > 1 && [
      renderStepButton("previous", -1, "Previous", "k"),
      h("span.muted", `${formatNumber(position + 1)} of ${formatNumber(rows.length)}`),
      renderStepButton("next", 1, "Next", "j"),
    ],
    h("button", { id: "close", onclick: () => dialog.close(), title: "Key: Esc" }, "Close"),
  );
  const body = h(
    "div.body",
    h("h2", { id: "detail-title" }, caseNames[index]),
    h("p", group.detail),
    renderFields([
      ["Blame", blame && [h("strong", blame), `: ${BLAME_DESCRIPTIONS[blame]}`]],
      ["Node", model?.node && h("code", model.node)],
      ["Coverage", model?.coverage],
      ["Baseline reason", group.reason && linkifyText(group.reason)],
      ["Operator", `${group.operator} ${group.dtype} (${group.suite})`],
      ["Runtimes", renderRuntimeVerdicts(row, others, agreesWith, showRow)],
      ["Notes", group.notes.join("; ")],
      ["Ran on", group.providers],
      ["Case", getCaseId(index) !== caseNames[index] && getCaseId(index)],
      ["Source", getCaseSource(index)],
    ]),
    isPresent(group.finding) &&
      !isPresent(group.evidence) &&
      h("p.muted", "This finding's smallest cases are shown in full. results.jsonl has them all."),
    difference && renderDifference(difference),
    model && renderModel(model),
    graph && [h("h3", "ONNX graph"), renderGraph(graph)],
    group.severity !== "success" && [
      h("h3", canShrink ? "Run it again, or shrink it to a reproducer" : "Run it again"),
      formatCommands(row, canShrink).map(renderCommand),
    ],
  );
  dialog.replaceChildren(toolbar, body);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  const focusTarget = document.getElementById(focusedId) ?? document.getElementById("close");
  focusTarget.focus({ preventScroll: true });
  openCase({ case: getCaseId(index), on: column.label });
}

/** Render the verdicts on the case of `row`, from the run's runtimes and comparison runtimes. */
function renderRuntimeVerdicts(row, others, agreesWith, showRow) {
  const renderTag = (label) => agreesWith.includes(label) && h("span.tag", "same outputs");
  const rows = getCaseRows(caseIndices[row]);
  const buttons = rows.map((other) => {
    const { column, verdict, blame } = getGroup(other);
    const attributes = {
      id: `on-${column.index}`,
      "aria-current": other === row,
      onclick: () => showRow(other),
    };
    const content = [column.label, renderChip(verdict, blame), renderTag(column.label)];
    return h("button.runtime-verdict", attributes, content);
  });
  const comparisons = Object.entries(others)
    .filter(([label]) => !rows.some((other) => getGroup(other).column.label === label))
    .map(([label, verdict]) =>
      h("span.runtime-verdict", `${label} (comparison)`, renderChip(verdict), renderTag(label)),
    );
  return h("div.wrap", buttons, comparisons);
}

function renderCommand(command) {
  const code = h("code", command);
  const onclick = async () => {
    // The selection is a fallback where the clipboard is unavailable, as over plain HTTP.
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  };
  const button = h("button", { onclick, "aria-live": "polite" }, "Copy");
  return h("div.command", code, button);
}

function renderDifference(difference) {
  const renderType = (type, shape) => h("code", `${type} [${shape.join(", ")}]`);
  const unit = difference.unit ? ` (${difference.unit})` : "";
  const headings = ["Worst elements", "Expected", "Actual", `Error${unit}`, `Allowed${unit}`];
  const renderLine = ({ index, expected, actual, error, allowed }) => {
    const cells = [
      `[${index.join(", ")}]`, expected, actual, formatErrorValue(error), formatErrorValue(allowed),
    ];
    return h(
      "tr",
      cells.map((cell) => h("td", cell)),
    );
  };
  const differing = isPresent(difference.differing)
    ? `${formatNumber(difference.differing)} of ${formatCount(difference.total ?? 0, "element")}`
    : "values not compared";
  return [
    h("h3", "Output ", h("code", difference.output)),
    renderFields([
      ["Expected", renderType(difference.expected_type, difference.expected_shape)],
      ["Actual", renderType(difference.actual_type, difference.actual_shape)],
      ["Differing", differing],
    ]),
    difference.worst && renderTable("elements", headings, difference.worst, renderLine),
    difference.errors && difference.total && renderErrorPlot(difference),
  ];
}

function renderGraph(graph) {
  const lines = graph.split("\n").map((line) => {
    if (line.endsWith("# helper")) return h("div.muted", line);
    const declaration = /^(\s*(?:input|const|output) )(?!=)(.*)$/s.exec(line);
    if (declaration) return h("div", h("span.muted", declaration[1]), declaration[2]);
    const node = /^(.*? = )(\w+)(\(.*)$/s.exec(line);
    return h("div", node ? [node[1], h("strong.accent", node[2]), node[3]] : line);
  });
  return h("div.graph", lines);
}
