const REFRESH_MS = 2000;
const SHARE_FOR_READING = 0.03;
// Each view is the element `view-NAME`. One that needs more than the run's picture asks for it.
const VIEWS = {
  overview: { title: "Overview", show: showOverview },
  tasks: { title: "Tasks", show: showTasks, needsServer: true },
  time: { title: "Time", show: showTime },
};
let isList = saved ? false : null;
let refreshes = 0;
let timer;
let shown = chosen();
let nextReadAt = 0;

function showList({ keys, table: grid }) {
  const link = (name, row) => html("a", { href: address({ run: keys[row] }) }, name);
  return table(grid, link) ?? "There are no runs yet.";
}

// With no overview, there is no run on the page.
function showHeader(overview, view) {
  document.title = overview ? `${overview.name} · Workyard` : "Workyard";
  update("name", overview?.name, (name) => name);
  update("state", overview, () => overview && pill(saved && overview.state === "running" ? "running when saved" : overview.state, overview.failed));
  update("views", Boolean(overview), () => overview && Object.entries(VIEWS).map(([name, { title, needsServer }]) =>
    !(saved && needsServer) && html("a", { href: viewAddress(name), "aria-current": name === view && "page" }, title)));
  Object.assign(byId("save"), { hidden: Boolean(saved) || !overview, href: downloadAddress("saved") });
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== `view-${view}`;
}

// `isCurrent` says whether an answer is still wanted.
async function refresh(isCurrent) {
  isList ??= (await ask("listing")) !== null;
  const { run, view: wanted, task } = chosen();
  const view = isList && !run ? "list" : Object.hasOwn(VIEWS, wanted) ? wanted : "overview";
  const answer = await ask(view === "list" ? "listing" : "picture");
  if (!isCurrent()) return;
  Object.assign(zone, answer.zone);
  showHeader(answer.overview, view);
  if (view === "list") update("runs", answer, showList);
  else await Promise.all([VIEWS[view].show(answer, isCurrent), task && showTask(task, isCurrent)]);
  if (view !== "list") readJournal();
}

// The server reads the journal as soon as a run is opened, so that the first search need not wait for it.
// From then on it reads little at a time, or it would compete with a fast run on the same machine.
async function readJournal() {
  const [isFirst, began] = [!nextReadAt, performance.now()];
  if (saved || began < nextReadAt) return;
  nextReadAt = Infinity;
  while ((await ask("read").catch(() => 1)) < 1 && isFirst);
  nextReadAt = isFirst ? began : began + (performance.now() - began) / SHARE_FOR_READING;
}

// A view that says how much of the journal has been read gets further with each request.
const isReading = () => Boolean(document.querySelector("main:not([hidden]) .reading"));

async function keepFresh() {
  const mine = ++refreshes;
  const isCurrent = () => mine === refreshes;
  clearTimeout(timer);
  const error = await refresh(isCurrent).catch((thrown) => thrown);
  if (!isCurrent()) return;
  if (error instanceof NotFound) showHeader();
  update("trouble", error?.message, (message) => message);
  if (!saved && !document.hidden) timer = setTimeout(keepFresh, isReading() && !error ? 0 : REFRESH_MS);
}

function followAddress() {
  const [before, now] = [shown, chosen()];
  shown = now;
  if (now.run !== before.run) return location.reload(); // Nothing of one run may stay on another's page.
  if (now.view !== before.view) scrollTo(0, 0);
  if (now.task !== before.task) forgetTask();
  if (now.task) byId("dialog").showModal();
  else byId("dialog").close();
  keepFresh();
}

byId("home").toggleAttribute("inert", Boolean(saved));
Object.assign(zone, saved?.picture.zone);
fill(byId("copy"), [saved && `A copy, saved at ${clock(saved.at)}. It does not update.`]);
byId("dialog").onclose = () => {
  if (byId("dialog").open) return;
  history.replaceState(null, "", changedAddress({ task: "" }));
  followAddress();
};
byId("close").onclick = () => byId("dialog").close();
window.onhashchange = () => {
  getSelection().removeAllRanges();
  followAddress();
};
window.onresize = document.onvisibilitychange = keepFresh;
followAddress();
