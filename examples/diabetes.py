"""Test R² for every number of components, from one fit.

This reproduces the table in Solovei and Solovei, "Selection of the Number of Components to Keep
in Order to Build High Quality Regression Model", on the diabetes data of Efron, Hastie, Johnstone
and Tibshirani that scikit-learn ships.
"""

from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import pcr_backend as pcr

x, y = load_diabetes(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.3, random_state=42)
model = pcr.PCR(scale=False).fit(x_train, y_train)

print(" k  test R²")
for k in range(1, 11):
    print(f"{k:2}  {r2_score(y_test, model.predict(x_test, k)):.4f}")
print("Cross-validation on the training rows picks", model.cv_choices_)
