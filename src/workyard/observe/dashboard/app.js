const REFRESH_MS = 2000;
const TONES = {
  running: "busy", listed: "busy", finished: "good", stopped: "warn", died: "bad", silent: "bad",
  halted: "bad", probing: "warn", quarantined: "bad", suspect: "warn", draining: "warn", blocked: "warn",
  critical: "bad", warning: "warn",
};
const saved = JSON.parse(byId("saved").textContent);
const token = new URLSearchParams(location.search).get("token") ?? "";
let isList = null;

const chosenRun = () => (isList ? new URLSearchParams(location.hash.slice(1)).get("run") : "");
const pill = (word) => html("span", { className: `pill ${TONES[word] ?? "soft"}` }, word);
const taskLink = (id, text = id) => html("a", { href: "#", onclick: (event) => showTask(event, id) }, text);

// Addresses are relative, so the page works through any tunnel or proxy.
async function ask(route, query = {}) {
  if (saved) {
    const answer = { listing: saved.listing, picture: saved.pictures[query.run], task: saved.tasks[query.run]?.[query.id] }[route];
    if (answer === undefined) throw new Error("The saved page lacks this. Of the tasks, it has an example of each failure.");
    return answer;
  }
  const response = await fetch(`${route}?${new URLSearchParams(query)}`, { headers: { Authorization: `Bearer ${token}` } })
    .catch(() => Promise.reject(new Error("The dashboard's server does not answer.")));
  if (!response.ok) throw new Error(response.status === 404 ? await response.json() : await response.text());
  return response.json();
}

function table({ columns, numeric, rows, more }, first = (text) => text) {
  if (!rows.length) return null;
  const cell = (tag, column, content) => html(tag, { className: numeric[column] ? "number" : "" }, content);
  const content = (text, column, row) => (columns[column] === "state" ? pill(text) : column ? text : first(text, row));
  return [
    html("table", {},
      html("tr", {}, columns.map((name, column) => cell("th", column, name))),
      rows.map((cells, row) => html("tr", {}, cells.map((text, column) => cell("td", column, content(text, column, row)))))),
    more && html("p", { className: "soft" }, `and ${number(more)} more`),
  ];
}

function overview({ total, succeeded, failed, running, headline, facts }) {
  const parts = [["good", succeeded], ["bad", failed], ["busy", running]].map(([tone, count]) => {
    const part = html("div", { className: tone });
    part.style.width = `${(100 * count) / (total || 1)}%`;
    return part;
  });
  return [
    html("div", { className: "lead" }, html("b", {}, `${Math.floor((100 * (succeeded + failed)) / (total || 1))}%`), headline),
    html("div", { className: "bar" }, parts),
    html("dl", {}, facts.map(([label, text]) => [html("dt", {}, label), html("dd", {}, text)])),
  ];
}

function doctor({ findings, unknowns }) {
  const bullets = (lines) => html("ul", {}, lines.map((line) => html("li", {}, line)));
  const healthy = findings.every(({ severity }) => severity === "note");
  return [
    healthy && html("p", {}, html("span", { className: "pill good" }, "healthy"), " No problems found."),
    findings.map((finding, index) => html("details", { key: finding.rule + finding.title.replace(/\d/g, ""), open: !index },
      html("summary", {}, pill(finding.severity), html("b", {}, finding.title)),
      bullets(finding.evidence.split("\n")),
      html("p", {}, html("b", {}, "Next: "), finding.next_step))),
    unknowns.length && html("details", { key: "unknowns", className: "soft" },
      html("summary", {}, "What this cannot show"), bullets(unknowns)),
  ];
}

function failures(groups) {
  return groups.map((group, index) => html("details", { key: group.example, open: !index },
    html("summary", {},
      html("span", { className: "pill bad" }, `${number(group.count)} ×`),
      html("b", {}, group.why),
      html("span", { className: "soft" }, `${group.category}, on ${number(group.hosts)} host${group.hosts === 1 ? "" : "s"}`),
      taskLink(group.example, `task ${group.example}`)),
    html("pre", {}, group.message)));
}

function showRun(picture) {
  const { samples, stays, at } = picture;
  const plot = (id, layers) => update(id, samples, (data, width) => stackedPlot(data, width, layers));
  update("overview", picture.overview, overview);
  update("doctor", picture.doctor, doctor);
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
    (note) => html("tr", {}, html("td", { className: "soft" }, clock(note.at)), html("td", {}, note.text)))));
}

function showList({ keys, table: grid }) {
  const link = (name, row) => html("a", { href: `#${new URLSearchParams({ run: keys[row] })}` }, name);
  return table(grid, link) ?? "There are no runs yet.";
}

async function showTask(event, id) {
  event.preventDefault();
  byId("task-id").value = id;
  const text = await ask("task", { run: chosenRun(), id }).catch((error) => error.message);
  fill(byId("task"), [text]).hidden = false;
  byId("lookup").scrollIntoView({ block: "nearest" });
}

async function refresh() {
  isList ??= (await ask("listing")) !== null;
  const run = chosenRun();
  const answer = await (run === null ? ask("listing") : ask("picture", { run }));
  if (run !== chosenRun()) return;
  byId("list").hidden = run !== null;
  byId("run").hidden = run === null;
  fill(byId("name"), [answer.overview?.name]);
  fill(byId("state"), [answer.overview && pill(answer.overview.state)]);
  document.title = answer.overview ? `${answer.overview.name} · Workyard` : "Workyard";
  if (run === null) update("runs", answer, showList);
  else showRun(answer);
}

const tryRefresh = () => refresh().then(() => "", (error) => error.message).then((text) => fill(byId("trouble"), [text]));

async function keepFresh() {
  if (!document.hidden || isList === null) await tryRefresh();
  if (!saved) setTimeout(keepFresh, REFRESH_MS);
}

Object.assign(byId("save"), { hidden: Boolean(saved), href: `saved?${new URLSearchParams({ token })}` });
byId("ask").onsubmit = (event) => showTask(event, byId("task-id").value.trim());
window.onhashchange = () => {
  byId("task").hidden = true;
  tryRefresh();
};
window.onresize = tryRefresh;
keepFresh();
