// Plots of errors against their bound, on a log scale with separate levels for zero and infinity.

/**
 * `errors` has [index, error, allowed, tooltip] for some of `total` indices. Null is infinite.
 * The indices in `highlighted` are shaded, and the axis ends at 10 to the power of ±`maxLog`.
 */
function renderLogPlot(
  { selector, errors, total, highlighted = [], maxLog = Infinity }, ...caption
) {
  const width = Math.min(780, innerWidth - 24);
  const [left, right, top, bottom, margin] = [52, 16, 14, 200, 24];
  const values = errors.flatMap(([, error, allowed]) => [error, allowed]);
  const toClampedLog = (value) => Math.max(-maxLog, Math.min(maxLog, Math.log10(value)));
  const logs = values.filter((value) => value > 0).map(toClampedLog);
  const hasInfinity = values.includes(null);
  const low = logs.length ? Math.floor(Math.min(...logs)) : 0;
  const high = Math.max(low + 1, Math.ceil(Math.max(...logs)));
  const scaleTop = top + (hasInfinity ? margin : 0);

  const toX = (index) => left + ((index + 0.5) / total) * (width - left - right);
  const logToY = (log) =>
    bottom - margin - ((log - low) / (high - low)) * (bottom - margin - scaleTop);
  const toY = (value) => (value === null ? top : value > 0 ? logToY(toClampedLog(value)) : bottom);

  const ticks = [[bottom, "0"]];
  if (hasInfinity) ticks.push([top, "∞"]);
  for (let log = low; logs.length && log <= high; log += Math.ceil((high - low) / 5)) {
    ticks.push([logToY(log), Math.abs(log) < 4 ? String(Number(`1e${log}`)) : `1e${log}`]);
  }
  const gridLines = ticks.map(([tickY, label]) => [
    createSvgElement("line.grid", { x1: left, x2: width - right, y1: tickY, y2: tickY }),
    createSvgElement("text", { x: left - 8, y: tickY + 4, "text-anchor": "end" }, label),
  ]);
  const indexLabels = [...new Set([0, total >> 1, total - 1])].map((index) =>
    createSvgElement(
      "text", { x: toX(index), y: bottom + 22, "text-anchor": "middle" }, formatNumber(index),
    ),
  );

  const getLeftEdge = (i) => (i ? (toX(errors[i - 1][0]) + toX(errors[i][0])) / 2 : left);
  const steps = errors.map(([, , allowed], i) => `H${getLeftEdge(i)}V${toY(allowed)}`);
  const bound = `M${left} ${errors.length ? toY(errors[0][2]) : bottom}${steps.join("")}H${width - right}`;

  const isOver = ([, error, allowed]) => error === null || (allowed !== null && error > allowed);
  const points = errors.map((point) => {
    const [cx, cy, tooltip] = [toX(point[0]), toY(point[1]), createSvgElement("title", point[3])];
    return isOver(point)
      ? createSvgElement("path.over", { d: `M${cx - 3.5} ${cy - 3.5}l7 7m0 -7l-7 7` }, tooltip)
      : createSvgElement("circle.within", { cx, cy, r: 3 }, tooltip);
  });
  const [first, last] = [toX(Math.min(...highlighted)) - 4, toX(Math.max(...highlighted)) + 4];
  const highlight = { x: first, width: last - first, y: top, height: bottom - top };

  const label = `${errors.filter(isOver).length} of ${errors.length} plotted errors are over the bound`;
  return h(
    selector,
    createSvgElement(
      "svg",
      { viewBox: `0 0 ${width} ${bottom + 30}`, role: "img", "aria-label": label },
      createSvgElement("path.allowed", { d: `${bound}V${bottom}H${left}Z` }),
      highlighted.length > 0 && createSvgElement("rect.failing-nodes", highlight),
      [gridLines, createSvgElement("path.bound", { d: bound }), points, indexLabels],
    ),
    h(
      "figcaption",
      h("span.failure", "✕ over the bound"),
      h("span.success", "● within it"),
      h("span.accent", "╌ the bound"),
      highlighted.length > 0 && h("span.failure", "▮ failing nodes"),
      h("span", caption),
    ),
  );
}

function renderErrorPlot({ errors, total, unit }) {
  const addTooltip = ([index, error, allowed]) =>
    [
      index,
      error,
      allowed,
      `element ${index}: error ${formatErrorValue(error)}, allowed ${formatErrorValue(allowed)}`,
    ];
  return renderLogPlot(
    { selector: "figure", errors: errors.map(addTooltip), total },
    `Error${unit ? ` in ${unit}` : ""} by flat index`,
    errors.length < total && `, the worst of each of ${errors.length} segments`,
  );
}
