// The list of all tasks, with its search and filters.

const PAGE_ROWS = 100;
const TYPING_MS = 150;
const FILTERS = { state: "State: any", category: "Category: any", host: "Host: any", failure: "Failure: any" };
let typing;

const chosenFilter = () => Object.fromEntries(["text", ...Object.keys(FILTERS)].map((name) => [name, chosen()[name] ?? ""]));

function showChoices(name, listed, value) {
  const { category } = chosen();
  const choices = listed.filter((choice) => !category || [category, ""].includes(choice.category));
  const labels = new Map([["", FILTERS[name]], ...choices.map((choice) => [choice.value, choice.label])]);
  if (!labels.has(value)) labels.set(value, value);
  update(`filter-${name}`, [...labels], (pairs) => pairs.map(
    ([each, label]) => html("option", { value: each, "data-key": each }, shortened(label))));
  if (byId(`filter-${name}`).value !== value) byId(`filter-${name}`).value = value;
}

function pager({ total, matches, skipped, share_read: shareRead, is_journaled: isJournaled }) {
  const turn = (text, to) => stepButton(text, to >= 0 && to < matches && { skipped: to });
  const shown = matches > PAGE_ROWS && `, showing ${number(skipped + 1)} to ${number(Math.min(matches, skipped + PAGE_ROWS))}`;
  return [
    html("span", {}, `${number(matches)} of ${number(total)} tasks`, shown),
    matches > PAGE_ROWS && [turn("Previous", skipped - PAGE_ROWS), turn("Next", skipped + PAGE_ROWS)],
    html("a", { href: downloadAddress("tasks.csv", chosenFilter()), download: true }, "Save as CSV"),
    shareRead < 1 && stillReading(shareRead),
    !isJournaled && html("span", { class: "notice" }, `${NO_JOURNAL} Only unfinished tasks are listed, up to 10,000.`),
  ];
}

async function showTasks(_, isCurrent) {
  const filter = chosenFilter();
  if (document.activeElement !== byId("filter-text")) byId("filter-text").value = filter.text;
  const page = await askSparingly("tasks", { ...filter, skipped: chosen().skipped ?? 0 });
  if (!isCurrent()) return;
  for (const name in FILTERS) showChoices(name, page.choices[name], name === "failure" ? page.failure : filter[name]);
  update("pager", page, pager);
  update("found", page.table, (grid) => table(grid, (id) => taskLink(id)));
}

byId("filters").oninput = ({ target }) => {
  clearTimeout(typing);
  const apply = () => choose({ [target.name]: target.value, skipped: "" });
  if (target.name === "text") typing = setTimeout(apply, TYPING_MS);
  else apply();
};
byId("filters").onsubmit = (event) => event.preventDefault();
