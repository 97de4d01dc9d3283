// One task, in a dialog over whichever view is open.

async function showTask(id) {
  update("task", await ask("task", { id }).catch((error) => error.message), (text) => html("pre", {}, text));
}
