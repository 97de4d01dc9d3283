// What the page shows is in its address, after the #: the run, the view, the filters and the open task.

const saved = JSON.parse(byId("saved").textContent);
const token = new URLSearchParams(location.search).get("token") ?? "";

const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (choices) => `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
const viewAddress = (view, choices = {}) => address({ run: chosen().run, view, ...choices });
const changedAddress = (changes) => address({ ...chosen(), ...changes });

// For a filter or a step, which is not worth a place in the browser's history.
function choose(changes) {
  history.replaceState(null, "", changedAddress(changes));
  keepFresh();
}

// Routes are relative, so the page works through any tunnel or proxy.
const routeAddress = (route, query) => `${route}?${new URLSearchParams({ run: chosen().run ?? "", ...query })}`;
const downloadAddress = (route, query = {}) => routeAddress(route, { ...query, token });

// The server has no such run or task. Any other error leaves on the page what was last known.
class NotFound extends Error {}

function savedAnswer(route, { id, attempt, stream, offset }) {
  return { task: saved.tasks[id], output: saved.outputs[`${id} ${attempt} ${stream} ${offset}`] }[route] ?? saved[route];
}

async function ask(route, query = {}) {
  if (saved) {
    const answer = savedAnswer(route, query);
    if (!answer) throw new NotFound("Of the tasks, this copy has only an example of each failure.");
    return answer;
  }
  const response = await fetch(routeAddress(route, query), { headers: { Authorization: `Bearer ${token}` } })
    .catch(() => Promise.reject(new Error("The dashboard's server does not answer.")));
  if (response.status === 404) throw new NotFound(await response.json());
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// An answer that was slow to come is used again for a while, so that an open page takes little of a login node.
const SHARE_OF_TIME = 0.1;
let kept = {};

async function askSparingly(route, query) {
  const [key, began] = [routeAddress(route, query), performance.now()];
  if (kept.key === key && began < kept.until) return kept.answer;
  const answer = await ask(route, query);
  kept = answer.share_read < 1 ? {} : { key, answer, until: began + (performance.now() - began) / SHARE_OF_TIME };
  return answer;
}
