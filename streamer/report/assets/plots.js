"use strict";
// The three plots. A trace is a stream thinned to points, each the strangest record of its rows.

const BLUE = "#2b62b0", RED = "#d1382f", AMBER = "#e09b1b", GREY = "#8993a3", GREEN = "#2a8a62";
const GRID = "#eef1f5";

const iso = (ms) => new Date(ms).toISOString().replace("T", " ").replace(/(\.000)?Z$/, "");
const count = (n) => n.toLocaleString("en");
const clip = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);

function number(value, digits = 5) {
  if (typeof value !== "number") return value ?? "–";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return size >= 10 ** digits ? count(Math.round(value)) : String(+value.toPrecision(digits));
}

// Plotly reads tags and entities in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Scores are drawn evenly up to 1 and logarithmically above.
const height = (score) => (score === null ? null : score > 1 ? 1 + Math.log10(score) : score);

function scoreAxis(trace) {
  const top = Math.max(1.3, ...trace.peak.map(height));
  const ticks = top < 2.6 ? [0, 0.5, 1, 2, 5, 10, 20] : [0, 1];
  if (top >= 2.6) {
    const step = Math.ceil(top / 6);
    for (let power = step; power < top; power += step) ticks.push(10 ** power);
  }
  const bottom = Math.min(0, ...trace.low.map(height));
  return {
    range: [Math.max(bottom, -1), top * 1.06], fixedrange: true, zeroline: false, gridcolor: GRID,
    tickvals: ticks.map(height), ticktext: ticks.map((tick) => number(tick)),
  };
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
  };
}

function scoreLines(trace) {
  const x = positions(trace);
  const hover = trace.peak.map((score, i) => {
    const when = trace.time ? `${x[i]}<br>` : "";
    return `${when}row ${count(trace.row[i])}<br>score ${number(score, 3)}`;
  });
  const line = { x, mode: "lines", line: { color: BLUE, width: 1 } };
  const over = trace.peak.map((score) => (score > 1 ? height(score) : null));
  return [
    { ...line, y: trace.peak.map(height), text: hover, hoverinfo: "text" },
    { x, y: over, mode: "markers", marker: { color: RED, size: 3.5 }, hoverinfo: "skip" },
  ];
}

function level(y, yref, color) {
  return { type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: y, y1: y, line: { color, width: 1.2, dash: "dash" } };
}

function note(text, y, yref, color) {
  return {
    text, xref: "paper", x: 0, xanchor: "left", yref, y, yanchor: "bottom", showarrow: false,
    font: { color, size: 12 }, bgcolor: "rgba(255,255,255,0.75)",
  };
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
    margin: { l: 68, r: 8, t: 8, b: 38 },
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
    customdata: each(({ number }) => [number, number]), yaxis: "y2", hoverinfo: "text",
    text: each(({ number }) => [`incident ${number}`, `incident ${number}`]),
    mode: "lines", line: { color: RED, width: 11 },
  };
  const marks = [ticks("refits", trace.refit, GREY, 6), ticks("incidents", trace.opened, RED, 8), bars];
  if (labelled) marks.push(ticks("labelled", trace.labelled, AMBER, 8));
  return draw("timeline", [...scoreLines(trace), ...marks], {
    height: 320, uirevision: trace.key ?? true,
    xaxis: { ...placeAxis(trace, "y2"), range: [x[0], x.at(-1)] },
    yaxis: { ...scoreAxis(trace), domain: [0.07 * lanes.length + 0.04, 1] },
    yaxis2: {
      domain: [0, 0.07 * lanes.length], range: [-0.5, lanes.length - 0.5], fixedrange: true,
      tickvals: lanes.map((_, i) => i), ticktext: lanes, showgrid: false, zeroline: false,
    },
    shapes: [level(height(threshold), "y", RED)],
    annotations: [note(`threshold ${number(threshold)}`, height(threshold), "y", RED), ...warmUpNote(trace)],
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
  const domain = (i) => [1 - (i + 1) / panels, 1 - (i + 0.2) / panels];
  const lines = scoreLines(trace);
  const layout = {
    height: 50 + Math.max(82 * panels, 270), margin: { l: 68, r: 64, t: 8, b: 38 },
    xaxis: placeAxis(trace, panels > 1 ? `y${panels}` : "y"),
    yaxis: { ...scoreAxis(trace), domain: domain(0), tickvals: [1], ticktext: ["1"] },
    shapes: [band(extent(trace, incident)), level(height(threshold), "y", RED)],
    annotations: [note("score", domain(0)[1], "paper", "#1c2430")],
  };
  plotted.forEach(({ name, expected }, i) => {
    const axis = i + 2;
    lines.push({
      x: positions(trace), y: trace.values[i], yaxis: `y${axis}`, mode: "lines",
      line: { color: BLUE, width: 1 }, hoverinfo: "x+y",
    });
    layout[`yaxis${axis}`] = { domain: domain(i + 1), nticks: 4, fixedrange: true, zeroline: false, gridcolor: GRID };
    layout.annotations.push(note(plain(clip(name, 60)), domain(i + 1)[1], "paper", "#1c2430"));
    layout.shapes.push(level(expected, `y${axis}`, GREEN));
    layout.annotations.push({ ...note("expected", expected, `y${axis}`, GREEN), x: 1, xanchor: "left", yanchor: "middle" });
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
