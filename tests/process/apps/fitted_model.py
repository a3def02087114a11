import os

import numpy
from sklearn.ensemble import HistGradientBoostingClassifier

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


rows = numpy.random.random((2000, 8))
model = HistGradientBoostingClassifier(max_iter=3).fit(rows, rows[:, 0] > 0.5)


@app.loop(every="1h")
def job():
    mark("ran", predictions=len(model.predict(rows)))
