// Where the time went: tasks on workers, and each category's spread of run time and memory.

const MOST_LABELS = 48;
const KIND_TONES = { succeeded: "good", failed: "bad", interrupted: "warn", running: "busy" };

const around = (middle, span) => ({ start: middle - span / 2, end: middle + span / 2 });

function zoomControls({ start, end, attempts, is_sliced: isSliced }) {
  const [middle, span] = [(start + end) / 2, end - start];
  const { host, start: isZoomed } = chosen();
  const what = isSliced ? "too many to draw singly. Height shows the cores that ran them" : "a bar for each";
  return [
    html("span", {}, `${number(attempts)} attempt${attempts === 1 ? "" : "s"}`, host && ` on ${host}`, attempts && `, ${what}`, `. From ${clock(start)}.`),
    stepButton("Zoom in", span > 0.01 && around(middle, span / 3)),
    stepButton("Zoom out", isZoomed && around(middle, span * 3)),
    stepButton("Earlier", isZoomed && around(middle - span / 2, span)),
    stepButton("Later", isZoomed && around(middle + span / 2, span)),
    stepButton("Show all", (isZoomed || host) && { start: "", end: "", host: "" }),
  ];
}

function taskTimeline([{ start, end, lanes, is_sliced: isSliced }, quarantined], width) {
  if (!lanes.length) return null;
  const tracks = lanes.reduce((sum, lane) => sum + lane.tracks, 0);
  const isLabelled = lanes.length <= MOST_LABELS;
  const pitch = isSliced ? Math.max(14, Math.min(60, 400 / tracks)) : Math.max(1, Math.min(16, 600 / tracks));
  let bottom = 6;
  const bottoms = lanes.map((lane) => (bottom += isLabelled ? Math.max(14, lane.tracks * pitch) + 4 : lane.tracks * pitch));
  const left = isLabelled ? Math.min(130, width / 4) : 0;
  const { x, marks } = timeAxis(start, end, left, width, bottom);
  const drawn = lanes.map(({ hosts, name: worker, cores, tracks: own, bars, connected }, index) => {
    const name = svg("text", { x: 0, y: bottoms[index] - 3 }, hosts.join(" to ").slice(0, left / 6.5));
    return svg("g", { "data-key": worker, class: quarantined[worker] ? "faulty" : "idle" },
      svg("title", {}, `${hosts.join(" to ")}: ${worker}, ${cores} cores`, quarantined[worker] && `; quarantined: ${quarantined[worker]}`),
      isLabelled && svg("a", { href: !saved && hosts.length === 1 && changedAddress({ host: hosts[0] }) }, name),
      connected.map(([from, to]) => svg("rect",
        { class: "connected", x: x(from), y: bottoms[index] - own * pitch, width: x(to) - x(from), height: own * pitch })),
      bars.map((bar) => {
        const [from, to] = [x(Math.max(bar.start, start)), x(Math.min(bar.end, end))];
        const gap = bar.task && pitch > 3 ? 1 : 0;
        const target = bar.task ? { task: bar.task } : around((bar.start + bar.end) / 2, (end - start) / 10);
        // The list of tasks is the way to them by keyboard.
        return to >= from && svg("a", { href: !saved && changedAddress(target), tabindex: -1, "data-key": bar.task },
          svg("rect", {
            class: `area ${KIND_TONES[bar.kind]}`,
            x: from,
            y: bottoms[index] - (bar.bottom + bar.height) * pitch + gap,
            width: Math.max(1, to - from - gap),
            height: bar.height * pitch - gap,
          }, svg("title", {}, bar.title)));
      }));
  });
  return [
    svg("svg", { height: bottom + 20, "aria-label": "Tasks on workers", "shape-rendering": "crispEdges" }, marks, drawn),
    legend([...Object.entries(KIND_TONES).map(([kind, tone]) => [tone, kind]), ["idle", "connected"], ["faulty", "quarantined"]]),
  ];
}

function histogram(title, spread, attempts, unstated) {
  if (!spread) return html("figure", { class: "soft" }, `${title} was not measured.`);
  const { succeeded, failed, edges, asked, summary, measured } = spread;
  const [bins, tall] = [succeeded.length, 56];
  const most = Math.max(...succeeded.map((count, bin) => count + failed[bin]));
  const height = (count) => count && Math.max(2, (count / most) * tall);
  const across = (share) => `${100 * share}%`;
  const bars = succeeded.map((good, bin) => [["good", good, 0], ["bad", failed[bin], height(good)]].map(
    ([tone, count, below]) => count && svg("rect",
      { class: `area ${tone}`, x: across(bin / bins), width: across(0.92 / bins), y: 62 - below - height(count), height: height(count) },
      svg("title", {}, `${number(count)} ${tone === "good" ? "succeeded" : "failed"}: ${edges[bin]} to ${edges[bin + 1]}`))));
  const scale = [[0, "start"], [0.5, "middle"], [1, "end"]].map(
    ([share, anchor]) => svg("text", { x: across(share), y: 76, "text-anchor": anchor }, edges[share * bins]));
  return html("figure", {},
    html("figcaption", {}, html("b", {}, title), measured < attempts && ` of the ${number(measured)} that were measured`, `: ${summary}`),
    svg("svg", { height: 80, role: "img", "aria-label": summary },
      svg("line", { class: "rule", x1: 0, x2: "100%", y1: 62, y2: 62 }), bars, scale,
      asked.map(({ place }) => place !== null && svg("line", { class: "asked", x1: across(place), x2: across(place), y1: 0, y2: 66 }))),
    html("div", { class: asked.length ? "notice" : "soft" }, asked.map(({ place, label }) => (place === null ? label : `┆ ${label}`)).join("; ") || unstated));
}

function spreads(categories) {
  const total = categories.reduce((sum, each) => sum + each.core_s, 0) || 1;
  return categories.map(({ category, attempts, core_s: coreS, time, memory }) => html("article", { "data-key": category },
    html("h3", {}, tasksLink({ category }, shortened(category)),
      html("span", { class: "soft" }, `${number(attempts)} attempts, ${Math.round((100 * coreS) / total)}% of the core time`)),
    histogram("Run time", time, attempts, "No time limit was given."),
    histogram("Memory", memory, attempts, "No memory was asked for.")));
}

async function showTime({ stays }, isCurrent) {
  const { start = "", end = "", host = "" } = chosen();
  const spent = await askSparingly("time", { start, end, host });
  if (!isCurrent()) return;
  update("zoom", [spent.share_read, spent.timeline], () => {
    if (spent.share_read < 1) return stillReading(spent.share_read);
    return spent.is_journaled ? zoomControls(spent.timeline) : html("span", { class: "notice" }, NO_JOURNAL);
  });
  const quarantined = Object.fromEntries(stays.map((stay) => [stay.worker, stay.quarantined_for]));
  update("task-timeline", [spent.timeline, quarantined], taskTimeline);
  update("spreads", spent.spreads, spreads);
}
