"use strict";
// The three plots. A trace is a stream thinned to points, each the strangest record of its rows.

const BLUE = "#2b62b0", RED = "#d1382f", AMBER = "#e09b1b", GREY = "#8993a3", GREEN = "#2a8a62";
const GRID = "#eef1f5";
const VALUE_AXIS = { fixedrange: true, zeroline: false, gridcolor: GRID, ticklabelstandoff: 6 };

const iso = (ms) => new Date(ms).toISOString().replace("T", " ").replace(/(\.000)?Z$/, "");
const count = (n) => n.toLocaleString("en");
const clip = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);

function number(value, digits = 5) {
  if (typeof value !== "number") return value || "–";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  if (size >= 10 ** digits) return count(Math.round(value));
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

// Plotly reads tags and entities in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Scores are drawn evenly up to 1 and logarithmically above.
const height = (score) => (score === null ? null : score > 1 ? 1 + Math.log10(score) : score);

const ticksAt = (scores) => ({ tickvals: scores.map(height), ticktext: scores.map((score) => number(score, 3)) });

function scoreAxis(trace) {
  const top = Math.max(1.3, ...trace.peak.map(height));
  const ticks = top < 2.6 ? [0, 0.5, 1, 2, 5, 10, 20] : [0, 1];
  if (top >= 2.6) {
    const step = Math.ceil(top / 6);
    for (let power = step; power < top; power += step) ticks.push(10 ** power);
  }
  const bottom = Math.min(0, ...trace.peak.map(height));
  return { range: [Math.max(bottom, -1), top * 1.06], ...VALUE_AXIS, ...ticksAt(ticks) };
}

const positions = (trace) => (trace.time ? trace.time.map(iso) : trace.row);

function extent(trace, incident) {
  const ends = [incident.rows[0], incident.open ? trace.row.at(-1) : incident.rows[1]];
  if (!trace.time) return ends;
  const nearest = (row) => trace.time.at(trace.row.findIndex((other) => other >= row));
  return ends.map((row, i) => iso((row === incident.rows[i] && incident.times[i]) || nearest(row)));
}

function placeAxis(trace, anchor) {
  return {
    type: trace.time ? "date" : "linear", anchor, gridcolor: GRID, zeroline: false,
    title: { text: trace.time ? "" : "row", standoff: 4 }, exponentformat: "none",
    separatethousands: true, automargin: true,
    range: trace.time ? [Math.min(...trace.time), Math.max(...trace.time)].map(iso) : [trace.row[0], trace.row.at(-1)],
  };
}

// A line through the trace's points that breaks where a long stretch has none.
function line(trace, columns) {
  const along = trace.time ?? trace.row;
  const steps = along.map((place, i) => (i ? place - along[i - 1] : 0));
  const usual = [...steps].sort((a, b) => a - b)[steps.length >> 1];
  const long = Math.max(10 * usual, (along.at(-1) - along[0]) / 100);
  const broken = (values) => values.flatMap((value, i) => (steps[i] > long ? [null, value] : [value]));
  const drawn = Object.entries({ x: positions(trace), ...columns }).map(([name, values]) => [name, broken(values)]);
  return { ...Object.fromEntries(drawn), mode: "lines", line: { color: BLUE, width: 1 } };
}

function scoreLines(trace) {
  const x = positions(trace);
  const hover = trace.peak.map((score, i) => {
    const when = trace.time ? `${x[i]}<br>` : "";
    return `${when}row ${count(trace.row[i])}<br>score ${number(score, 3)}`;
  });
  const customdata = trace.row.map((row) => ({ row }));
  const over = trace.peak.map((score) => (score > 1 ? height(score) : null));
  return [
    { ...line(trace, { y: trace.peak.map(height), text: hover, customdata }), hoverinfo: "text" },
    { x, y: over, mode: "markers", marker: { color: RED, size: 3.5 }, hoverinfo: "skip" },
  ];
}

function level(y, yref, color) {
  return { type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: y, y1: y, line: { color, width: 1.2, dash: "dash" } };
}

function levelName(text, y, yref, color) {
  return { text, xref: "paper", x: 1, xanchor: "left", yref, y, showarrow: false, font: { color } };
}

function panelName(text, y) {
  return { ...levelName(plain(text), y, "paper", "#1c2430"), x: 0, yanchor: "bottom" };
}

function band([x0, x1]) {
  return {
    type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, layer: "below",
    fillcolor: "rgba(209,56,47,0.09)", line: { color: "rgba(209,56,47,0.25)", width: 1 },
  };
}

function draw(id, lines, layout) {
  const common = {
    showlegend: false, hovermode: "closest", hoverlabel: { bgcolor: "#fff" },
    font: { family: "system-ui, sans-serif", size: 12, color: "#5d6878" },
    margin: { l: 68, r: 66, t: 8, b: 38 },
  };
  const config = { responsive: true, displayModeBar: false, showTips: false };
  return Plotly.react(id, lines, { ...common, ...layout }, config);
}

function drawTimeline(trace, incidents, { threshold, labelled }) {
  const x = positions(trace);
  const lanes = ["refits", ...(labelled ? ["labelled"] : []), "incidents"];
  const ticks = (lane, points, color, size) => ({
    x: points.map((i) => x[i]), y: points.map(() => lanes.indexOf(lane)), yaxis: "y2",
    mode: "markers", marker: { symbol: "line-ns", size, line: { color, width: 1.5 } }, hoverinfo: "skip",
  });
  const each = (values) => incidents.flatMap((incident) => [...values(incident), null]);
  const bars = {
    x: each((incident) => extent(trace, incident)), y: each(() => [lanes.length - 1, lanes.length - 1]),
    customdata: each(({ number }) => [{ number }, { number }]), yaxis: "y2", hoverinfo: "text",
    text: each(({ number }) => [`incident ${number}`, `incident ${number}`]),
    mode: "lines", line: { color: RED, width: 11 },
  };
  const marks = [ticks("refits", trace.refit, GREY, 6), ticks("incidents", trace.opened, RED, 8), bars];
  if (labelled) marks.push(ticks("labelled", trace.labelled, AMBER, 8));
  return draw("timeline", [...scoreLines(trace), ...marks], {
    height: 320, uirevision: trace.key ?? true,
    xaxis: placeAxis(trace, "y2"),
    yaxis: { ...scoreAxis(trace), domain: [0.07 * lanes.length + 0.04, 1] },
    yaxis2: {
      domain: [0, 0.07 * lanes.length], range: [-0.5, lanes.length - 0.5], fixedrange: true,
      tickvals: lanes.map((_, i) => i), ticktext: lanes, showgrid: false, zeroline: false, ticklabelstandoff: 6,
    },
    shapes: [level(height(threshold), "y", RED)],
    annotations: [levelName("threshold", height(threshold), "y", RED), ...warmUpNote(trace)],
  });
}

function warmUpNote(trace) {
  const scored = trace.peak.findIndex((score) => score !== null);
  if (scored >= 0 && scored < trace.peak.length / 12) return [];
  const middle = positions(trace)[(scored < 0 ? trace.peak.length : scored) >> 1];
  return [{ text: "warming up", x: middle, y: 0.4, showarrow: false, font: { color: GREY } }];
}

function markOnTimeline(trace, incident) {
  const [threshold] = document.getElementById("timeline").layout.shapes;
  const shapes = incident ? [threshold, band(extent(trace, incident))] : [threshold];
  return Plotly.relayout("timeline", { shapes });
}

function drawCloseup(incident, { threshold }) {
  const { trace } = incident;
  const plotted = incident.features.filter((feature) => feature.plotted);
  const panels = 1 + plotted.length;
  const domain = (i) => [1 - (i + 1) / panels, 1 - (i + 0.26) / panels];
  const lines = scoreLines(trace);
  const layout = {
    height: 50 + Math.max(82 * panels, 270),
    xaxis: placeAxis(trace, panels > 1 ? `y${panels}` : "y"),
    yaxis: { ...scoreAxis(trace), domain: domain(0), ...ticksAt(incident.peak > 3 ? [1, incident.peak] : [1]) },
    shapes: [band(extent(trace, incident)), level(height(threshold), "y", RED)],
    annotations: [panelName("score", domain(0)[1]), levelName("threshold", height(threshold), "y", RED)],
  };
  plotted.forEach(({ name, expected }, i) => {
    const axis = i + 2;
    lines.push({ ...line(trace, { y: trace.values[i] }), yaxis: `y${axis}`, hoverinfo: "x+y" });
    layout[`yaxis${axis}`] = { domain: domain(i + 1), nticks: 4, ...VALUE_AXIS };
    layout.annotations.push(panelName(clip(name, 60), domain(i + 1)[1]));
    layout.shapes.push(level(expected, `y${axis}`, GREEN));
    layout.annotations.push(levelName("expected", expected, `y${axis}`, GREEN));
  });
  return draw("closeup", lines, layout);
}

function drawThresholds(thresholds, { threshold }) {
  const bars = {
    type: "bar", x: thresholds.map(([score]) => number(score)), y: thresholds.map(([, n]) => n),
    text: thresholds.map(([, n]) => count(n)), textposition: "outside", cliponaxis: false, hoverinfo: "skip",
    marker: { color: thresholds.map(([score]) => (score === threshold ? RED : "#a9bfdf")) },
  };
  return draw("thresholds", [bars], {
    height: 130, margin: { l: 8, r: 8, t: 20, b: 20 },
    xaxis: { type: "category", fixedrange: true },
    yaxis: { visible: false, fixedrange: true, rangemode: "nonnegative" },
  });
}
