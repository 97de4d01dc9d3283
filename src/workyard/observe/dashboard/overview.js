// The first view of a run.

function overview({ total, succeeded, failed, running, percent, warning, headline, facts: pairs }) {
  let sum = 0;
  const parts = [["good", succeeded], ["bad", failed], ["busy", running]].map(([tone, count]) => {
    const [x, width] = [sum, count].map((part) => `${(100 * part) / (total || 1)}%`);
    sum += count;
    return svg("rect", { class: tone, x, width, height: "100%" });
  });
  return [
    html("div", { class: "lead" }, percent !== null && html("b", {}, `${percent}%`),
      html("span", {}, saved && `As of ${clock(saved.at)}: `, headline)),
    warning && html("p", { class: "warning" }, warning),
    svg("svg", { class: "bar", "aria-hidden": "true" }, parts),
    facts(pairs),
  ];
}

function doctor({ findings, unknowns, state }) {
  const bullets = (lines) => html("ul", {}, lines.map((line) => html("li", {}, line)));
  const healthy = findings.every(({ severity }) => severity === "note");
  return [
    healthy && (state === "listed"
      ? html("p", {}, "Its last record shows no problem.")
      : html("p", {}, html("span", { class: "pill good" }, "healthy"), " No problems found.")),
    findings.map((finding, index) => html("details", { "data-key": finding.rule + finding.title.replace(/\d/g, ""), open: !index },
      html("summary", {}, pill(finding.severity), html("b", {}, finding.title)),
      bullets(finding.evidence.split("\n")),
      html("p", {}, html("b", {}, "Next: "), finding.next_step))),
    unknowns.length && html("details", { "data-key": "unknowns", class: "soft" },
      html("summary", {}, "What this cannot show"), bullets(unknowns)),
  ];
}

function failures(groups) {
  return groups.map((group, index) => html("details", { "data-key": `${group.example} ${group.why}`, open: !index },
    html("summary", {},
      html("span", { class: "pill bad" }, `${number(group.count)} ×`),
      html("b", {}, group.why),
      html("span", { class: "soft" }, group.category, group.host_names && `, on ${group.host_names}`),
      html("span", {}, taskLink(group.example, `task ${group.example}`)),
      !saved && tasksLink({ category: group.category, failure: `${group.cause}:${group.why.slice(0, 300)}` }, "list them all")),
    html("pre", { tabindex: 0, "aria-label": "The first one's message" }, group.message)));
}

function showOverview(picture) {
  const { samples, stays, at } = picture;
  const plot = (id, layers) => update(id, samples, (data, width) => stackedPlot(data, width, layers));
  update("overview", picture.overview, overview);
  update("doctor", { ...picture.doctor, state: picture.overview.state }, doctor);
  plot("plot-tasks", [
    ["good", "succeeded", (sample) => sample.succeeded],
    ["bad", "failed", (sample) => sample.failed],
    ["busy", "running", (sample) => sample.running],
    ["idle", "waiting", (sample) => sample.waiting],
  ]);
  plot("plot-workers", [["busy", "connected", (sample) => sample.workers]]);
  plot("plot-use", [
    ["busy", "cores in use", (sample) => sample.cores_in_use],
    ["idle", "idle", (sample) => Math.max(0, sample.cores - sample.cores_in_use)],
  ]);
  update("categories", picture.categories, (grid) => table(grid));
  update("failures", picture.failures, failures);
  update("timeline", { stays, first: samples[0]?.at ?? at, now: at, live: picture.overview.state === "running" }, timeline);
  update("tasks", picture.tasks, (grid) => table(grid, (id) => taskLink(id)));
  update("workers", picture.workers, (grid) => table(grid));
  update("notes", picture.notes, (notes) => notes.length && html("table", {}, notes.toReversed().map(
    (note) => html("tr", { "data-key": note.at }, html("td", { class: "soft" }, clock(note.at)), html("td", {}, note.text)))));
}
