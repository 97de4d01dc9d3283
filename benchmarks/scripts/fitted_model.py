import numpy
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

samples = numpy.random.default_rng(0).random((500, 8))
MODEL = make_pipeline(StandardScaler(), LogisticRegression()).fit(samples, samples.sum(axis=1) > 4)


def classify(sample):
    return bool(MODEL.predict([sample])[0])


def call(n):
    return classify, samples[n % 500]


def answer(n):
    return classify(samples[n % 500])
