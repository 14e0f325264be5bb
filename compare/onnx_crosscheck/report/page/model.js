// The details of a full model: its inputs, each node's error, and the nodes around a failure.

function renderModel({ inputs, profile }) {
  return [
    profile?.around.length > 0 && [
      h("h3", "The failing nodes and their neighbours"),
      renderNeighborhood(profile.around),
    ],
    profile &&
      [h("h3", "Each node in isolation, against its tolerance interval"), renderNodePlot(profile)],
    inputs.length > 0 && [
      h("h3", "Inputs"),
      h(
        "div.graph.inputs",
        inputs.map((line) => h("div", line)),
      ),
    ],
  ];
}

function renderNeighborhood(nodeLines) {
  const parts = groupBy(nodeLines, ([part]) => part);
  const renderNode = ([part, name, text]) =>
    h(
      `div.node.${part}`,
      h("strong", part === "fault" && renderIcon("failure"), name),
      h("code", text),
    );
  const layers = [...parts.values()].map((nodes, i) => [
    i > 0 && h("div.arrow", { "aria-hidden": "true" }, "↓"),
    nodes.map(renderNode),
  ]);
  return h("div.neighborhood", layers);
}

function renderNodePlot({ nodes, errors, at_fault: highlighted }) {
  const toPoint = ([index, name, operator, ratio]) =>
    [index, ratio, 1, `${operator} ${name}: ${formatErrorValue(ratio)} times its tolerance`];
  return renderLogPlot(
    { selector: "figure.nodes", errors: errors.map(toPoint), total: nodes, highlighted, maxLog: 6 },
    "Maximum ratio of error to tolerance, by node index",
  );
}
