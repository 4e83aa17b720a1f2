// The page's data, and its traces. A trace is a stream as points, each its records' highest score.
// A place on a trace's axis is a time in milliseconds or, where the trace has no times, a row.

const byId = (id) => document.getElementById(id);

async function unpack(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function sums(steps) {
  let sum = 0;
  return steps && steps.map((step) => (sum += step));
}

const data = await unpack(byId("data").textContent);
for (const trace of [...data.streams, ...data.incidents.map(({ trace }) => trace)]) {
  Object.assign(trace, { row: sums(trace.rowSteps), time: sums(trace.timeSteps) });
}

const places = (trace) => trace.time ?? trace.row;

// The lowest and the highest, of more values than Math.min takes.
const bounds = (values) => values.reduce(([low, high], one) => [Math.min(low, one), Math.max(high, one)], [Infinity, -Infinity]);

// The trace with only the points at `indexes`.
function pick(trace, indexes) {
  const some = (column) => column && indexes.map((i) => column[i]);
  const features = trace.features.map((one) => Object.fromEntries(Object.entries(one).map(([name, column]) => [name, some(column)])));
  return { ...trace, row: some(trace.row), time: some(trace.time), peak: some(trace.peak), strength: some(trace.strength), withheld: some(trace.withheld), streams: some(trace.streams), features };
}

// The highest point in each of `bins` parts of a range, and a neighbour on each side so that lines reach the edges.
// It gets the part's highest strength, and a reason for which a score there opened nothing.
function thin(trace, [from, to], bins) {
  const along = places(trace), highest = new Map(), { peak } = trace;
  const binOf = (i) => Math.floor(((along[i] - from) / (to - from)) * bins);
  const strength = [...trace.strength], withheld = [...trace.withheld];
  let before, after, inside = 0;
  along.forEach((place, i) => {
    if (place < from) before = i;
    else if (place > to) after ??= i;
    else {
      const rival = highest.get(binOf(i));
      if (rival === undefined || (peak[i] ?? -Infinity) > (peak[rival] ?? -Infinity)) highest.set(binOf(i), i);
      if (rival !== undefined) {
        if (strength[rival] > strength[i]) strength[i] = strength[rival];
        strength[rival] = strength[i];
        withheld[rival] = withheld[i] ||= withheld[rival];
      }
      inside++;
    }
  });
  const indexes = [before, ...highest.values(), after].filter((i) => i !== undefined).sort((a, b) => along[a] - along[b]);
  const marked = (marks) => [...new Map(marks.map((i) => [binOf(i), along[i]])).values()].filter((place) => from <= place && place <= to);
  return {
    ...pick({ ...trace, strength, withheld }, indexes), refit: marked(trace.refit), opened: marked(trace.opened),
    recordsPerPoint: trace.recordsPerPoint * Math.ceil(inside / highest.size || 1),
  };
}
