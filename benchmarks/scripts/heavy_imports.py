import time

import pandas
from sklearn.linear_model import LinearRegression


def slope(n):
    rows = pandas.DataFrame({"dose": [0, 1, 2], "effect": [0, n, 2 * n]})
    time.sleep(1)
    return round(LinearRegression().fit(rows[["dose"]], rows["effect"]).coef_[0])
