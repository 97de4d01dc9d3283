"""A scikit-learn parameter search through the joblib back end."""

import joblib
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import workyard.joblib

search = GridSearchCV(SVC(), {"C": [0.01, 1], "kernel": ["linear", "rbf"]})
with workyard.Executor() as yard, joblib.parallel_config(backend="workyard", executor=yard):
    search.fit(*load_iris(return_X_y=True))
    print(search.best_params_, "ran on workers:", yard.status().tasks.succeeded > 0)
