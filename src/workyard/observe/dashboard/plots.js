const TIME_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
// The latest counts have lasted no time yet, and are given this width.
const LAST_STEP_PX = 8;
const DEPARTURES = { lost: "bad", fast_aborted: "bad", evicted: "warn", "": "busy" };

function legend(entries) {
  return html("div", { class: "legend" }, entries.map(([tone, text]) => html("span", { class: tone }, text)));
}

function timeAxis(first, last, left, right, bottom) {
  const span = Math.max(last - first, 0.001);
  const x = (at) => left + ((at - first) / span) * (right - left);
  const least = (span * 95) / (right - left);
  const step = TIME_STEPS_S.find((each) => each >= least) ?? 86400 * Math.ceil(least / 86400);
  const shown = step >= 86400 ? [5, 10] : step >= 60 ? [11, 16] : [11, 19];
  const marks = [];
  for (let at = Math.ceil(first / step) * step; at <= last; at += step) {
    marks.push(svg("line", { class: "rule", x1: x(at), x2: x(at), y1: 6, y2: bottom + 3 }));
    const label = svg("text", { x: x(at), y: bottom + 15, "text-anchor": "middle" }, `${clock(at).slice(...shown)} ${zone.name}`);
    if (x(at) > 40 && x(at) < right - 40) marks.push(label);
  }
  return { x, marks };
}

function roundTop(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 2)));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((each) => each * unit).find((top) => top >= most && top % 2 === 0);
}

// Each layer is [tone, name, value of a sample], and they are stacked from the bottom.
function stackedPlot(samples, width, layers) {
  if (!samples.length) return null;
  const [left, top, bottom] = [38, 8, 130];
  const sums = samples.map((sample) => {
    let sum = 0;
    return layers.map(([, , value]) => (sum += value(sample)));
  });
  const most = roundTop(Math.max(...sums.map((each) => each.at(-1))));
  const y = (value) => bottom - (value / most) * (bottom - top);
  const { x, marks } = timeAxis(samples[0].at, samples.at(-1).at, left, width - LAST_STEP_PX, bottom);
  const scale = [0, most / 2, most].map((value) => [
    svg("line", { class: "rule", x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value.toLocaleString("en-US", { notation: "compact" })),
  ]);
  const areas = layers.map(([tone], layer) => {
    // A count holds until the next sample, so the edge is a staircase.
    const edge = (level) =>
      samples.flatMap(({ at }, index) => [x(at), samples[index + 1] ? x(samples[index + 1].at) : width].map(
        (place) => `${place.toFixed(1)},${y(sums[index][level] ?? 0).toFixed(1)}`));
    return svg("polygon", { class: `area ${tone}`, points: [...edge(layer), ...edge(layer - 1).reverse()].join(" ") });
  });
  const values = (sample) => legend(layers.map(([tone, name, value]) => [tone, `${number(value(sample))} ${name}`]));
  const showValues = (event, sample) => fill(event.currentTarget.nextSibling, [values(sample)]);
  const onmousemove = (event) => showValues(event, samples.findLast(({ at }) => x(at) <= event.offsetX) ?? samples[0]);
  const onmouseleave = (event) => showValues(event, samples.at(-1));
  return [
    svg("svg", { height: bottom + 20, role: "img", "aria-label": "A plot over time", onmousemove, onmouseleave }, marks, scale, areas),
    html("div", {}, values(samples.at(-1))),
  ];
}

// A few workers get a named lane each. Many share lanes, a newcomer taking one that was vacated.
function lanesOf(stays, now) {
  const named = [...new Set(stays.map((stay) => stay.worker))];
  if (named.length <= 24) return { lanes: stays.map((stay) => named.indexOf(stay.worker)), labelled: true };
  const ends = [];
  const lanes = stays.map((stay) => {
    const free = ends.findIndex((end) => end <= stay.joined_at);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = stay.left_at ?? now + 1;
    return lane;
  });
  return { lanes, labelled: false };
}

function timeline({ stays, first, now, live }, width) {
  if (!stays.length) return null;
  const { lanes, labelled } = lanesOf(stays, now);
  const count = Math.max(...lanes) + 1;
  const pitch = labelled ? 16 : Math.min(8, 360 / count);
  const [left, bottom] = [labelled ? 120 : 4, 8 + count * pitch];
  const { x, marks } = timeAxis(Math.min(first, stays[0].joined_at), now, left, width, bottom);
  const names = new Map(labelled ? stays.map((stay, index) => [lanes[index], stay.host]) : []);
  const labels = [...names].map(([lane, host]) => svg("text", { x: 0, y: 18 + lane * pitch }, host.slice(0, 18)));
  const bars = stays.map((stay, index) => {
    const ended = stay.left_at ? `${stay.why.replace("_", " ")} at ${clock(stay.left_at)}` : "stayed";
    const fault = stay.quarantined_for && `; quarantined: ${stay.quarantined_for}`;
    return svg("rect", {
      class: `area ${fault ? "faulty" : DEPARTURES[stay.why] ?? "idle"}`,
      x: x(stay.joined_at),
      y: 8 + lanes[index] * pitch,
      width: Math.max(1, x(stay.left_at ?? now) - x(stay.joined_at) - 1),
      height: pitch * (pitch > 2 ? 0.75 : 1),
    }, svg("title", {}, `${stay.worker}, ${stay.cores} cores: joined ${clock(stay.joined_at)}, ${ended}${fault}`));
  });
  const kinds = [["busy", live ? "connected" : "stayed to the end"], ["idle", "left"], ["warn", "evicted"], ["bad", "lost"], ["faulty", "quarantined"]];
  return [svg("svg", { height: bottom + 20, role: "img" }, marks, labels, bars), legend(kinds)];
}
