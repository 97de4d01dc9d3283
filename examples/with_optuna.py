"""An Optuna search that stops a trial early if its reports are worse than the median."""

import time

import optuna

import workyard


def train(rate):
    loss = 1.0
    for epoch in range(5):
        time.sleep(0.02)  # an epoch's work
        loss *= 1 - rate
        workyard.current_task().report((epoch, loss))
    return loss


def objective(trial):
    future = yard.submit(train, trial.suggest_float("rate", 0.001, 0.9, log=True))
    for epoch, loss in future.reports():
        trial.report(loss, epoch)
        if trial.should_prune():
            future.cancel()
            raise optuna.TrialPruned
    return future.result()


study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=2))
for rate in (0.5, 0.6, 0.7, 0.8, 0.001, 0.002):  # first guesses
    study.enqueue_trial({"rate": rate})
with workyard.Executor() as yard:
    study.optimize(objective, n_trials=12, n_jobs=2)  # n_jobs trials run at once
print(*sorted({trial.state.name for trial in study.trials}))
