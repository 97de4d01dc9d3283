// What several views draw.

const TONES = {
  running: "busy", listed: "busy", finished: "good", stopped: "warn", died: "bad", silent: "bad", overdue: "bad", gone: "bad",
  halted: "bad", probing: "warn", quarantined: "bad", suspect: "warn", draining: "warn", blocked: "warn",
  succeeded: "good", failed: "bad", cancelled: "warn",
  critical: "bad", warning: "warn",
};
const LONGEST_CELL = 90;

// A run that finished with failures is not shown as a success.
function pill(word, hasFailures = false) {
  const tone = word === "finished" && hasFailures ? "bad" : TONES[word] ?? "soft";
  return html("span", { class: `pill ${tone}` }, word === "finished" && hasFailures ? "finished with failures" : word);
}

const facts = (pairs) => html("dl", {}, pairs.map(
  ([label, text]) => [html("dt", { "data-key": label }, label), html("dd", { "data-key": label }, text)]));

function taskLink(id, text = id) {
  return saved && !saved.tasks[id] ? text : html("a", { href: changedAddress({ task: id }) }, text);
}

// A saved copy has no list of tasks to go to.
const tasksLink = (filters, text) => (saved ? text : html("a", { href: viewAddress("tasks", filters) }, text));

const NO_JOURNAL = "This run has no journal that can be read here, so its ended tasks are not known.";
const stillReading = (share) =>
  html("span", { class: "notice reading" }, `Only ${Math.floor(100 * share)}% of the journal has been read so far.`);

// It stays focusable when it has nothing to change, since a disabled button would lose the focus.
function stepButton(text, changes) {
  if (saved) return null;
  return html("button", { "data-key": text, "aria-disabled": !changes && "true", onclick: () => changes && choose(changes) }, text);
}

// Commands that are alike at the start often differ at the end.
function shortened(text) {
  const half = LONGEST_CELL / 2;
  return text.length > LONGEST_CELL ? `${text.slice(0, half)} … ${text.slice(-half)}` : text;
}

// The first column names each row, and `first` draws it. A reason goes under its row's state.
function table({ columns, numeric, rows, more }, first = (text) => text) {
  if (!rows.length) return null;
  const why = columns.indexOf("why");
  const content = (cells, column, row) => {
    const text = cells[column];
    const hasFailures = cells[columns.indexOf("failed")] !== "0";
    if (columns[column] === "state") return [pill(text, hasFailures), cells[why] && html("div", { class: "why" }, cells[why])];
    if (columns[column] === "command") return html("code", {}, shortened(text));
    return column ? text : first(text, row);
  };
  const line = (tag, key, draw) => html("tr", { "data-key": key }, columns.map((name, column) => column !== why &&
    html(tag, { "data-key": name, class: numeric[column] && "number" }, draw(column))));
  return [
    html("table", {},
      line("th", "", (column) => columns[column]),
      rows.map((cells, row) => line("td", cells[0], (column) => content(cells, column, row)))),
    more && html("p", { class: "soft" }, `and ${number(more)} more`),
  ];
}
