"""An Optuna search that keeps eight trials running, and asks for the next as each one ends."""

from concurrent.futures import FIRST_COMPLETED, wait

import optuna

import workyard


def loss(x):
    return (x - 2) ** 2


study, running = optuna.create_study(), {}
with workyard.Executor() as yard:
    while len(study.trials) < 40 or running:
        while len(study.trials) < 40 and len(running) < 8:
            trial = study.ask()
            running[yard.submit(loss, trial.suggest_float("x", -10, 10))] = trial
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            if future.exception():
                study.tell(running.pop(future), state=optuna.trial.TrialState.FAIL)
            else:
                study.tell(running.pop(future), future.result())
print(sum(trial.value == loss(trial.params["x"]) for trial in study.trials), "trials")
