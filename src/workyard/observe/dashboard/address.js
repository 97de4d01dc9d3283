// What the page shows is in its address, after the #: the run, the view, the filters and the open task.

const saved = JSON.parse(byId("saved").textContent);
const token = new URLSearchParams(location.search).get("token") ?? "";

const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (choices) => `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
const viewAddress = (view, choices = {}) => address({ run: chosen().run, view, ...choices });
const changedAddress = (changes) => address({ ...chosen(), ...changes });

// Routes are relative, so the page works through any tunnel or proxy.
const routeAddress = (route, query) => `${route}?${new URLSearchParams({ run: chosen().run ?? "", ...query })}`;
const downloadAddress = (route, query = {}) => routeAddress(route, { ...query, token });

// The server has no such run or task. Any other error leaves on the page what was last known.
class NotFound extends Error {}

async function ask(route, query = {}) {
  if (saved) {
    const answer = route === "task" ? saved.tasks[query.id] : saved[route];
    if (!answer) throw new NotFound("Of the tasks, this copy has only an example of each failure.");
    return answer;
  }
  const response = await fetch(routeAddress(route, query), { headers: { Authorization: `Bearer ${token}` } })
    .catch(() => Promise.reject(new Error("The dashboard's server does not answer.")));
  if (response.status === 404) throw new NotFound(await response.json());
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
