// One task, in a dialog over whichever view is open, with what each of its attempts printed.

const END_BYTES = 1 << 14;
// What has been fetched of each stream. Text is only ever added, so that none moves under the reader.
const outputs = new Map();

const STREAMS = ["stdout", "stderr"];

const outputKey = (attempt, stream) => `${attempt.sent_at} ${stream}`;

async function fetchOutput(id, attempt, index, stream) {
  const key = outputKey(attempt, stream);
  if (!outputs.has(key)) outputs.set(key, { pieces: [], end: 0, wanted: 1 << 17, hasMore: false });
  const output = outputs.get(key);
  const piece = (offset) => ask("output", { id, attempt: index + 1, stream, offset });
  const size = attempt.sizes[stream];
  if ((size === null || output.end < size) && (output.end < output.wanted || !output.hasMore)) {
    const offset = output.end;
    const { text, end, has_more: hasMore } = await piece(offset);
    const isShown = offset < output.wanted;
    if (offset !== output.end) return; // Another refresh has fetched it.
    if (isShown && text) output.pieces.push(text);
    Object.assign(output, isShown ? { end, hasMore } : { hasMore: end > offset });
  }
  // The end of a running task's output moves on, but not while the reader is looking back through it.
  if (output.hasMore && !output.isLastFinal && !output.isEndHeld) {
    output.last = (await piece(-END_BYTES)).text;
    output.isLastFinal = size !== null;
  }
}

const isScrolledBack = (pane) => pane.scrollTop + pane.clientHeight < pane.scrollHeight - 4;

// A progress meter's lines end in a carriage return.
const printedText = (text) => text.replace(/\r\n?/g, "\n");

function outputPane(id, attempt, index, stream) {
  const output = outputs.get(outputKey(attempt, stream));
  if (!output?.pieces.length && !output?.trouble) return null;
  const { pieces, end, hasMore, last, trouble } = output;
  const size = attempt.sizes[stream];
  // What an attempt printed before it was lost is nowhere but on this page.
  const isKept = size === null || size > 0;
  const extent = size === null ? "live" : isKept ? `${number(size)} bytes` : "as last seen; it was not kept";
  const pane = (texts, attributes) => html("pre", { tabindex: 0, ...attributes }, texts.map(printedText));
  const onscroll = ({ target }) => (output.isEndHeld = isScrolledBack(target));
  const onclick = () => {
    output.wanted = end + 1;
    keepFresh();
  };
  return html("div", { "data-key": stream, class: stream },
    html("h4", {}, stream, html("span", { class: "soft" }, extent),
      !saved && isKept && html("a", { href: downloadAddress("output.txt", { id, attempt: index + 1, stream }), download: true }, "Download")),
    trouble && html("div", { class: "notice" }, trouble),
    pieces.length && pane(pieces, { "aria-label": stream, class: size === null && !hasMore && "following" }),
    hasMore && [
      html("p", { class: "soft" }, `Above are its first ${number(end)} bytes, and below is its end. `,
        !saved && isKept && html("button", { onclick }, "Show more")),
      pane([last ?? ""], { "aria-label": `The end of ${stream}`, class: "following", onscroll }),
    ]);
}

function attemptView(id, attempt, index) {
  const [heading, ...lines] = attempt.lines;
  const panes = STREAMS.map((stream) => outputPane(id, attempt, index, stream));
  const silence = attempt.is_running ? "It has printed nothing yet." : "It printed nothing.";
  return html("article", { "data-key": attempt.sent_at },
    html("h3", {}, heading),
    lines.map((line) => html("div", { class: "soft" }, line)),
    attempt.message && html("pre", { tabindex: 0, "aria-label": "Why it ended" }, attempt.message),
    panes,
    "stdout" in attempt.sizes && !panes.some(Boolean) && html("p", { class: "soft" }, silence));
}

function taskView({ id, state, facts: pairs, attempts }) {
  return [
    html("h2", {}, `Task ${id} `, pill(state)),
    facts(pairs),
    attempts.map((attempt, index) => attemptView(id, attempt, index)),
  ];
}

async function showTask(id, isCurrent) {
  const task = await ask("task", { id }).catch((error) => (error instanceof NotFound ? error.message : Promise.reject(error)));
  await Promise.all((task.attempts ?? []).flatMap((attempt, index) => Object.keys(attempt.sizes).map(async (stream) => {
    const error = await fetchOutput(id, attempt, index, stream).catch((thrown) => thrown);
    Object.assign(outputs.get(outputKey(attempt, stream)) ?? {}, { trouble: error?.message });
  })));
  if (!isCurrent()) return;
  // Live output is followed, except where the reader has scrolled back.
  const panes = () => [...byId("task").querySelectorAll(".following")];
  const before = panes();
  const scrolledBack = before.filter(isScrolledBack);
  update("task", [task, [...outputs]], () => (task.attempts ? taskView(task) : html("p", {}, task)));
  for (const pane of [...before, ...panes()]) if (!scrolledBack.includes(pane)) pane.scrollTop = pane.scrollHeight;
}

function forgetTask() {
  outputs.clear();
  fill(byId("task"), []).drawn = null;
}
