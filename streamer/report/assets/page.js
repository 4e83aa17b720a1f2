// The text and tables, and what a click does. Users' text only ever becomes a text node.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const body = (id) => byId(id).tBodies[0];

function element(tag, content, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat());
  return made;
}

const cell = (text, className = "") => element("td", text, { className, title: text });
const pairs = (rows) => rows.map((row) => element("tr", row.map((text) => element("td", text))));
const opening = ({ times, rows }) => (times[0] === null ? `row ${count(rows[0])}` : iso(times[0]).slice(0, 19));

const ENDINGS = { recovered: "recovered", new_normal: "then the new normal", idle: "then silent" };

const COLUMNS = [
  { name: "#", value: (i) => i.number, numeric: true, ascending: true },
  { name: "Opened", value: (i) => i.number, text: opening, ascending: true },
  data.keyed && { name: "Key", value: (i) => i.key },
  { name: "Peak", value: (i) => i.peak, text: (i) => number(i.peak, 3), numeric: true },
  { name: "Records", value: (i) => i.records, numeric: true },
  { name: "Main feature", value: (i) => i.features[0]?.name ?? "" },
  data.labelled && { name: "Labelled", value: (i) => (i.labelled ? "yes" : "no") },
].filter(Boolean);

const view = { trace: data.streams[0], order: COLUMNS[0], incident: null };
const inView = (incident) => view.trace.key === null || incident.stream === view.trace.key;

function showHeader() {
  document.title = `${data.file} · streamer replay`;
  document.body.classList.toggle("keyed", data.keyed);
  byId("file").append(data.file);
  for (const [name, value] of data.figures) {
    byId("figures").append(element("div", [element("dt", name), element("dd", value)]));
  }
  byId("warnings").append(...data.warnings.map((warning) => element("li", warning)));
  body("summary").append(...pairs(data.summary));
  body("settings").append(...pairs(data.settings));
}

function listIncidents() {
  const { value, numeric, ascending } = view.order;
  const sign = numeric && !ascending ? -1 : 1;
  const listed = data.incidents.filter(inView);
  listed.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
  body("incidents").replaceChildren(...listed.map((incident) => {
    const cells = COLUMNS.map(({ value, text, numeric }) =>
      cell(text?.(incident) ?? (numeric ? count : String)(value(incident)), numeric ? "number" : ""));
    incident.line = element("tr", cells, {
      tabIndex: 0,
      className: incident === view.incident ? "chosen" : "",
      onclick: () => showIncident(incident),
      onkeydown: ({ key }) => key === "Enter" && showIncident(incident),
    });
    return incident.line;
  }));
  return listed;
}

function listNote(listed) {
  const kept = data.incidents.length;
  const part = kept < data.incidentCount ? `From the ${kept} highest of ${count(data.incidentCount)}. ` : "";
  return part + (listed.length ? "Choose one to see its features." : "None.");
}

async function showIncident(incident) {
  view.incident?.line.classList.remove("chosen");
  view.incident = incident;
  incident.line.classList.add("chosen");
  const scroller = byId("incidents").parentElement;
  const below = incident.line.offsetTop - scroller.scrollTop;
  if (below < 30 || below > scroller.clientHeight - 30) scroller.scrollTop += below - 90;
  const of = data.keyed ? ` on ${clip(incident.key, 80)}` : "";
  byId("incident-title").textContent = `Incident ${count(incident.number)}${of}`;
  const [first, last] = incident.rows.map(count);
  byId("incident-note").textContent =
    (incident.open ? `From row ${first}, still open.` : `Rows ${first} to ${last}, ${ENDINGS[incident.reason]}.`)
    + ` Values as of row ${count(incident.explainedRow)}.`;
  body("features").replaceChildren(...incident.features.map(({ name, observed, expected, share }) => {
    const bar = element("span", [], { className: "share" });
    bar.style.width = `${120 * share}px`;
    return element("tr", [
      cell(name), cell(number(observed), "number"), cell(number(expected), "number"),
      element("td", [bar, `${Math.round(100 * share)}%`]),
    ]);
  }));
  await drawCloseup(incident, data);
  await markOnTimeline(view.trace, incident);
}

async function showStream(trace) {
  view.trace = trace;
  const listed = listIncidents();
  const thinned = trace.rowsPerPoint > 1 ? `Each point is the highest of ${count(trace.rowsPerPoint)} rows. ` : "";
  const zone = trace.time ? "Times are UTC. " : "";
  byId("timeline-note").textContent = `${thinned}${zone}Drag to zoom, double-click to go back.`;
  byId("incident").style.visibility = listed.length ? "visible" : "hidden";
  byId("incidents-note").textContent = listNote(listed);
  await drawTimeline(trace, listed, data);
  if (listed.length) await showIncident(listed.reduce((a, b) => (b.peak > a.peak ? b : a)));
}

async function showPlots() {
  byId("stream-choice").hidden = data.streams.length < 2;
  byId("stream").append(...data.streams.map(({ key }) => element("option", clip(key ?? "all keys", 80))));
  byId("stream").onchange = ({ target }) => showStream(data.streams[target.selectedIndex]);
  byId("incidents").tHead.append(element("tr", COLUMNS.map((column) => element("th", column.name, {
    className: column.numeric ? "number" : "",
    title: "Sort",
    onclick: () => { view.order = column; listIncidents(); },
  }))));
  await showStream(view.trace);
  byId("timeline").on("plotly_click", ({ points: [{ customdata: point }] }) => {
    const clicked = ({ number, rows, open }) =>
      number === point.number || (rows[0] <= point.row && (open || point.row <= rows[1]));
    const incident = data.incidents.filter(inView).find(clicked);
    if (incident) showIncident(incident);
  });
  await drawThresholds(data.thresholds, data);
}

showHeader();
byId("timeline-section").hidden = byId("incident-sections").hidden = !view.trace;
Promise.resolve(view.trace && showPlots()).then(() => { document.body.dataset.drawn = "true"; });
